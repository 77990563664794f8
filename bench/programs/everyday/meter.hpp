#pragma once

#include <pthread.h>
#include <semaphore.h>

#include <atomic>
#include <cstdint>
#include <functional>

#include "plan.hpp"

namespace everyday {

/// Counts and times the operations of all client processes. Each connects, and then runs
///
///     while (meter.next_phase()) {
///       while (meter.next_operation()) ...;
///     }
///
/// The first phase warms up, and the second is measured, until its last operation has ended.
class Meter {
 public:
  /// Forks the plan's clients, and prints what they did as JSON.
  static void measure(const Plan& plan, const std::function<void(Meter&)>& client);

  /// Waits for the other clients.
  bool next_phase();
  bool next_operation() {
    if (operations_ > 0 && shared_.time_is_up.load(std::memory_order_relaxed)) return false;
    ++operations_;
    return true;
  }
  /// A small call beside the measured operations took this long.
  void note_call(std::chrono::nanoseconds time);

 private:
  struct Shared {
    sem_t connected;
    pthread_barrier_t barrier;
    /// The barrier orders the counters' accesses. The flag orders nothing.
    std::atomic<std::uint64_t> operations;
    std::atomic<std::uint64_t> calls;
    std::atomic<std::int64_t> call_nanoseconds;
    alignas(64) std::atomic<bool> time_is_up;
  };

  explicit Meter(Shared& shared) : shared_(shared) {}
  static pid_t start_client(Shared& shared, const std::function<void(Meter&)>& client);

  Shared& shared_;
  int phase_ = 0;
  std::uint64_t operations_ = 0;
};

}  // namespace everyday
