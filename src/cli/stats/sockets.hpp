#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace yonder::cli::stats {

struct ProgramSocket {
  std::uint64_t pid;
  std::string name;  ///< A path, or `@` and an abstract name.

  auto operator<=>(const ProgramSocket&) const = default;
};

/// The sockets that are named by `prefix` and a process id, in the order of those.
std::vector<ProgramSocket> find_sockets(const std::string& prefix);

/// All that the socket sends. Nothing if its program has ended or is another user's. Throws if it takes too long.
std::optional<std::string> read_socket(const std::string& name, std::chrono::nanoseconds timeout);

}  // namespace yonder::cli::stats
