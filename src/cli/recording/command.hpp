#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "cli/recording/faults.hpp"
#include "cli/recording/writer.hpp"
#include "yonder/address.hpp"

namespace yonder::cli::recording {

struct TapOptions {
  std::optional<Address> server;
  std::optional<Address> listen;
  WriterOptions output;
  FaultOptions faults;
  std::optional<std::uint64_t> seed;
  std::uint64_t max_size = 1 << 20;
  std::uint64_t depth = 32;
  std::chrono::nanoseconds timeout = std::chrono::seconds(10);
};

struct ReplayOptions {
  std::string path;
  std::optional<Address> server;
  std::optional<Address> listen;
  std::optional<std::uint64_t> connection;
  std::chrono::nanoseconds timeout = std::chrono::seconds(10);
  bool pace = false;
  bool no_compare = false;
  bool server_first = false;
  bool json = false;

  [[nodiscard]] Side role() const noexcept { return listen ? Side::server : Side::client; }
  [[nodiscard]] Side first_speaker() const noexcept { return server_first ? Side::server : Side::client; }
};

int run_tap(const TapOptions& options);
int run_replay(const ReplayOptions& options);

}  // namespace yonder::cli::recording
