#pragma once

#include <forward_list>

#include "base/list.hpp"
#include "base/timers.hpp"
#include "connection/statistics/histogram.hpp"
#include "connection/statistics/rate.hpp"
#include "connection/statistics/sampler.hpp"
#include "device/data_path.hpp"
#include "yonder/address.hpp"
#include "yonder/state.hpp"

namespace yonder::detail {

class ContextState;
class ConnectionCounters;

/// Adds connections up, exactly.
struct Sums {
  Statistics counts;
  LatencyHistogram latency;
};

/// Bandwidth, from a start.
struct Period {
  Period() noexcept;
  [[nodiscard]] Statistics complete(const Sums& sums) const noexcept;

  Clock::time_point start;
  std::chrono::nanoseconds cpu_at_start;
  Rate out;
  Rate in;
};

struct Membership : Hook<> {
  ConnectionCounters* counters = nullptr;
  std::shared_ptr<Account> account;
};

/// The total of the process, or of a Meter. Guarded by the registry's lock.
struct Account {
  [[nodiscard]] Statistics read() noexcept;

  Period period;
  Sums destroyed;
  List<Membership> members;
};

/// What the report says of a connection, besides numbers.
struct Identity {
  std::uint64_t number = 0;
  Transport transport{};
  SocketAddress local;
  SocketAddress peer;
  std::string peer_name;
  bool authenticated = false;
  bool encrypted = false;
};

/// One connection's statistics. Its context's thread counts, and never waits for a reader.
class ConnectionCounters {
 public:
  explicit ConnectionCounters(ContextState& context) noexcept : context_(context) {}
  ConnectionCounters(const ConnectionCounters&) = delete;
  ConnectionCounters& operator=(const ConnectionCounters&) = delete;
  ~ConnectionCounters();

  /// Before `open`.
  void set_peer_name(const std::string& name) { identity_.peer_name = name; }
  void set_security(bool authenticated, bool encrypted) noexcept {
    identity_.authenticated = authenticated;
    identity_.encrypted = encrypted;
  }
  /// The connection is established, and joins the total. Some counts are then in the data path, until `close`.
  void open(Transport transport, const SocketAddress& local, const SocketAddress& peer,
            const device::DataPath& path) noexcept;
  void close() noexcept;

  /// After `operations.due()`.
  LatencySample begin_sample() noexcept;
  void end_sample(const LatencySample& sample) noexcept {
    latency_.record(Clock::now() - sample.start, sample.weight);
  }
  /// The device has taken so many steps of the application's.
  [[gnu::always_inline]] void count(rdma::Opcode opcode, std::uint64_t steps, std::uint64_t bytes) noexcept {
    using rdma::Opcode;
    if (opcode > Opcode::compare_swap) return;
    device::AccessCounts& requested = *requested_;
    (opcode == Opcode::send    ? sends
     : opcode == Opcode::write ? requested.writes
     : opcode == Opcode::read  ? requested.reads
                               : requested.atomics) += steps;
    if (opcode > Opcode::read) return;
    (opcode == Opcode::send    ? bytes_sent
     : opcode == Opcode::write ? requested.bytes_written
                               : requested.bytes_read) += bytes;
  }
  /// For bytes that are counted without an operation's start.
  [[gnu::always_inline]] void stay_awake() noexcept {
    if (keeps_statistics && !awake_) [[unlikely]]
      wake(Clock::now());
  }

  /// Any thread may call these, under the registry's lock.
  void join(const std::shared_ptr<Account>& account);
  void add_to(Sums& sums) noexcept;
  [[nodiscard]] Statistics read() noexcept;
  [[nodiscard]] const Identity& identity() const noexcept { return identity_; }

  Countdown operations;
  Count sends, receives, bytes_sent, bytes_received, errors, credit_stalls;
  Count send_queue, waiting, receive_queue;
  Count callback_time, completion_time;  ///< In nanoseconds.
  /// Any thread adds to these. Relaxed, like the rest.
  std::atomic<std::uint64_t> retries = 0;
  std::atomic<std::uint64_t> outside_callback_time = 0;
  std::atomic<State> state = State::init;

 private:
  [[gnu::noinline]] void wake(Clock::time_point now) noexcept;
  void on_tick() noexcept;
  void set_tick(Clock::time_point now) noexcept;
  /// Under the registry's lock: enters the bytes since the last time in every rate.
  void update_rates() noexcept;

  [[nodiscard]] std::uint64_t bytes_out() const noexcept { return bytes_sent + requested_->bytes_written; }
  [[nodiscard]] std::uint64_t bytes_in() const noexcept { return bytes_received + requested_->bytes_read; }

  /// The context's thread changes these two, under the registry's lock.
  device::AccessCounts* requested_ = &own_requested_;
  const device::AccessCounts* served_ = &own_served_;
  bool awake_ = false;
  ContextState& context_;
  /// It runs only while bytes move, so an idle connection costs nothing.
  Timer tick_ = Timer::calling<&ConnectionCounters::on_tick>(this);
  device::AccessCounts own_requested_;
  device::AccessCounts own_served_;
  std::uint64_t bytes_at_tick_ = 0;
  /// When the bytes that are not yet in the rates began to move. Relaxed: an old value only picks an earlier slot.
  std::atomic<Clock::time_point> moving_since_{};

  // Guarded by the registry's lock.
  Identity identity_;
  Period period_;
  std::uint64_t rated_out_ = 0;
  std::uint64_t rated_in_ = 0;
  Membership in_total_;
  std::forward_list<Membership> in_meters_;

  LatencyHistogram latency_;
};

}  // namespace yonder::detail
