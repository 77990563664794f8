#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "yonder/detail/export.hpp"

namespace yonder {

class Connection;

namespace detail {
struct Account;
}

/// From the start of a send, write, read, atomic or batch to its success. Operations are sampled, and percentiles
/// are within 7% of a sample.
struct Latency {
  std::uint64_t samples = 0;
  std::chrono::nanoseconds mean{};
  std::chrono::nanoseconds p50{};
  std::chrono::nanoseconds p90{};
  std::chrono::nanoseconds p99{};
  std::chrono::nanoseconds p999{};
  std::chrono::nanoseconds max{};
};

/// In bytes.
struct Bandwidth {
  std::uint64_t current = 0;  ///< In the last second.
  std::uint64_t peak = 0;     ///< In the busiest second.
};

/// Of one connection, or of several together. Counts are exact, but those of a busy connection are not all from the
/// same instant.
struct Statistics {
  /// What has been handed to the device, and what has been received.
  std::uint64_t sends = 0;
  std::uint64_t receives = 0;
  std::uint64_t writes = 0;
  std::uint64_t reads = 0;
  std::uint64_t atomics = 0;
  std::uint64_t bytes_out = 0;  ///< Sent and written.
  std::uint64_t bytes_in = 0;   ///< Received and read.
  std::uint64_t errors = 0;     ///< Transfers and receives that failed. A receive that finds the end is none.
  std::uint64_t retries = 0;    ///< A manager's attempts to reconnect, and the operations that it started again.
  std::uint64_t credit_stalls = 0;  ///< Times that sending paused because the peer had too much unread.

  std::uint64_t send_queue = 0;     ///< Requests that the device has now.
  std::uint64_t waiting = 0;        ///< Operations that wait for room there, or for the peer.
  std::uint64_t receive_queue = 0;  ///< Messages that the context has seen and the program has not yet received.
  std::uint64_t connections = 0;    ///< Those that have not ended.
  std::uint64_t connections_made = 0;

  Latency latency;
  Bandwidth bandwidth_out;
  Bandwidth bandwidth_in;

  /// Both are estimated from samples. The first covers coroutines that an operation resumes, too.
  std::chrono::nanoseconds callback_time{};
  std::chrono::nanoseconds completion_time{};
  std::chrono::nanoseconds cpu_time{};  ///< Of the whole process, during `uptime`.
  std::chrono::nanoseconds uptime{};

  /// What peers have done to this end's memory, on shm and iwarp. A NIC does not tell.
  std::uint64_t served_writes = 0;
  std::uint64_t served_reads = 0;
  std::uint64_t served_atomics = 0;
  std::uint64_t served_bytes_in = 0;   ///< Written by peers.
  std::uint64_t served_bytes_out = 0;  ///< Read by peers.
};

/// Adds up the statistics of chosen connections, and keeps them when those are gone. Copies refer to the same
/// meter. Thread-safe.
class YONDER_API Meter {
 public:
  Meter();
  /// There is no move, so no meter is ever empty.
  Meter(const Meter&) noexcept = default;
  Meter& operator=(const Meter&) noexcept = default;
  ~Meter() = default;

  /// What the connection has done so far counts too. Adding it again changes nothing.
  void add(const Connection& connection) const;
  [[nodiscard]] Statistics statistics() const;

 private:
  std::shared_ptr<detail::Account> account_;
};

/// Of every connection that this process has had. Any thread may call it.
YONDER_API Statistics total_statistics();
/// What the statistics socket sends: one line of JSON with the total, each connection, each pool and each
/// `Counter`.
YONDER_API std::string statistics_report();

}  // namespace yonder
