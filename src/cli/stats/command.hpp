#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace yonder::cli::stats {

struct Options {
  std::vector<std::uint64_t> pids;  ///< Empty for all.
  std::string prefix;
  bool watch = false;
  bool json = false;
  bool prometheus = false;
  std::optional<std::chrono::nanoseconds> interval;
  std::optional<std::uint64_t> count;
  std::optional<std::uint64_t> connections;
  std::chrono::nanoseconds timeout = std::chrono::seconds(2);
};

int run(const Options& options);

}  // namespace yonder::cli::stats
