#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string_view>

#include "cli/process.hpp"
#include "yonder/address.hpp"

namespace yonder::bench {

/// The command line of the programs in this folder, which the scripts beside them run.
struct Arguments {
  std::size_t test = 0;  ///< Its place among the program's names.
  std::uint64_t size = 8;
  std::uint64_t offset = 0;
  std::uint64_t count = 100;
  std::chrono::nanoseconds duration = std::chrono::seconds(1);
  cli::Cpus cpus = cli::default_cpus();
  Transport transport = Transport::shm;
  std::optional<Address> listen;
  std::optional<Address> connect;
};

/// `TEST [--OPTION VALUE]...`, where the options are named as the fields above. Throws UsageError.
Arguments parse_arguments(int count, char** words, std::span<const std::string_view> tests);

}  // namespace yonder::bench
