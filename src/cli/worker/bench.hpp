// `yonder bench append` and `yonder bench scatter`: the same work by plain RDMA and through a worker.
#pragma once

#include <chrono>
#include <optional>

#include "cli/process.hpp"
#include "yonder/address.hpp"

namespace yonder::cli::worker {

inline constexpr std::uint16_t bench_port = 7478;
inline constexpr std::string_view bench_greeting = "yonder bench offload 1";
/// What the target opens to each client: a pointer in a cache line of its own, and then the data.
inline constexpr std::size_t bench_data_offset = 64;
inline constexpr std::size_t bench_data_size = std::size_t{16} << 20;

struct BenchOptions {
  bool scatter = false;
  std::optional<Address> address;
  std::optional<Address> listen;
  std::optional<Transport> transport;
  std::uint64_t size = 64;
  std::uint64_t pieces = 1;
  std::optional<std::uint64_t> depth;
  std::chrono::nanoseconds duration = std::chrono::milliseconds(500);
  std::chrono::nanoseconds timeout = std::chrono::seconds(10);
  std::optional<Cpus> cpus;
  bool json = false;
};

int run_bench(const BenchOptions& options);

/// Starts a worker's process on `cpu`, and is its target until Ctrl-C. Each client is sent a Remote and an Area for
/// the same memory, and a Ticket.
void serve_bench(const Address& address, unsigned cpu, const ServerProcess::Ready& ready);
/// Where that server's worker is: on a port of its host, or at a socket file next to its own.
Address worker_beside(const Address& server, std::optional<Transport> transport, std::uint16_t port);

}  // namespace yonder::cli::worker
