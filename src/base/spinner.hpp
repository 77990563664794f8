#pragma once

#include <chrono>
#include <cstdint>

namespace yonder {

/// Decides whether an idle loop polls, yields its core or sleeps. Times are rough nanoseconds.
///
/// Polling saves a wake-up when work comes soon. After a few waits in which none came, it is tried only now and
/// then. Where waking takes longer than the limit, as on a busy virtual machine, two peers that have both gone to
/// sleep would each miss the other for good. So misses that look like that are followed by a few longer waits.
///
/// Polling must not keep the core from a thread that has work, which may be the peer. So the loop yields now and
/// then, and between all polls while that lets another thread run: taking turns is cheaper than waking each other.
/// Two things suspend polling for a while. One is a shared core where each poll is a system call, since sleeping
/// is then cheaper. The other is long yields: a thread that computes keeps the core for a time slice, which only a
/// sleeper's wake-up cuts short, and a spent CPU quota looks the same.
class Spinner {
 public:
  enum class Polls : std::uint8_t { memory, sockets };

  explicit Spinner(std::uint64_t limit) noexcept : limit_(limit), pays_(limit > 0) {}
  /// From the option `spin`.
  void set_limit(std::chrono::microseconds spin) noexcept;

  /// Whether polling has found work lately, and keeps no other thread from the core.
  [[nodiscard]] bool pays() const noexcept { return pays_; }

  void on_work() noexcept {
    if (phase_ == Phase::spinning && misses_ + long_waits_ > 0) [[unlikely]]
      forget_misses();
    phase_ = Phase::working;
  }
  bool should_sleep(std::uint64_t now) noexcept;
  void on_wake(std::uint64_t slept) noexcept;

  /// Follows a `should_sleep` that said no.
  [[nodiscard]] bool should_yield(std::uint64_t now) const noexcept;
  /// `switches` counts the times that the thread has left its core while it could have run on. That takes a system
  /// call, so it is not always asked.
  void on_yield(std::uint64_t start, std::uint64_t end, Polls polls,
                std::uint64_t (*switches)() = involuntary_switches) noexcept;

 private:
  enum class Phase : std::uint8_t { working, spinning, overtime, sleeping };

  static std::uint64_t involuntary_switches();
  void forget_misses() noexcept;
  void suspend(std::uint64_t start, std::uint64_t end) noexcept;
  void update_pays() noexcept;

  std::uint64_t limit_;
  std::uint64_t since_ = 0;
  std::uint32_t misses_ = 0;
  std::uint32_t long_waits_ = 0;
  bool may_wait_long_ = true;  ///< Not once they have all been used with no quick answer: the work is just sparse.
  bool tries_ = false;
  bool pays_;
  Phase phase_ = Phase::working;

  bool core_is_shared_ = false;
  bool suspended_ = false;
  /// A bit for each of the last eight. One alone may be a passing task, or a pause of the virtual machine.
  std::uint8_t recent_long_yields_ = 0;
  std::uint32_t yields_ = 0;  ///< Since `switches_` was read.
  std::uint64_t switches_ = 0;
  std::uint64_t yielded_at_ = 0;
  std::uint64_t suspension_ = 0;
  std::uint64_t suspended_until_ = 0;
};

}  // namespace yonder
