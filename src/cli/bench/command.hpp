#pragma once

#include <optional>

#include "cli/bench/plan.hpp"
#include "cli/process.hpp"
#include "yonder/address.hpp"

namespace yonder::cli::bench {

inline constexpr std::uint16_t default_port = 7471;

struct Options {
  std::optional<Test> test;
  std::optional<Address> address;
  std::optional<Address> listen;
  std::optional<Transport> transport;
  std::vector<std::uint64_t> sizes;
  std::optional<std::chrono::nanoseconds> duration;
  std::optional<std::uint64_t> depth;
  std::optional<Cpus> cpus;
  std::chrono::nanoseconds timeout = std::chrono::seconds(10);
  std::uint64_t max_memory = std::uint64_t{1} << 30;
  std::uint64_t offset = 0;
  Api api = Api::connections;
  Memory memory = Memory::pool;
  bool verify = false;
  bool crc = false;
  bool unconfirmed = false;
  bool json = false;
};

/// Applies `--transport` to an address. Throws UsageError if the address names another.
Address pinned(Address address, std::optional<Transport> transport);
/// Where a server of this command's own listens. Loopback is on no RDMA device, so verbs needs the address of a
/// port.
Address local_address(std::optional<Transport> transport);

int run(const Options& options);

}  // namespace yonder::cli::bench
