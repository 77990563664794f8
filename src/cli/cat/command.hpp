#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "yonder/address.hpp"

namespace yonder::cli::cat {

inline constexpr std::uint16_t default_port = 1235;

struct Options {
  std::optional<Address> address;
  std::optional<Address> listen;
  std::optional<std::uint64_t> block_size;
  std::chrono::nanoseconds timeout = std::chrono::seconds(10);
  bool plain = false;
  bool crc = false;
};

int run(const Options& options);

}  // namespace yonder::cli::cat
