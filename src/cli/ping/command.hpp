#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "yonder/address.hpp"

namespace yonder::cli::ping {

inline constexpr std::uint16_t default_port = 7174;
inline constexpr std::uint64_t max_size = 1 << 20;
inline constexpr std::chrono::minutes max_interval{1};

struct Options {
  std::optional<Address> address;
  std::optional<Address> listen;
  std::optional<std::uint64_t> count;
  std::optional<std::chrono::nanoseconds> interval;
  std::chrono::nanoseconds timeout = std::chrono::seconds(10);
  std::uint64_t size = 64;
  bool crc = false;
  bool verbose = false;
  bool json = false;
};

int run_client(const Options& options);
int run_server(const Options& options);

}  // namespace yonder::cli::ping
