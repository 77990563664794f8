#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include "base/descriptor.hpp"
#include "yonder/tuning.hpp"

namespace yonder::soft {

class Reactor;

/// Turns the reactor while the application does not. It sleeps on a timer that the application keeps postponing, so
/// beside a busy application it never runs.
///
/// With `Standby::always` it goes on after the application is back, for as long as it is the one to place peers'
/// writes, or completion channels are being armed. Beside an application that polls, it would only add a wake-up to
/// each operation, so then it goes back to the timer. Only in that mode does it poll for a moment before it sleeps.
class StandbyThread {
 public:
  StandbyThread(Reactor& reactor, Standby mode)
      : reactor_(reactor), mode_(mode), requested_(mode == Standby::always) {}
  StandbyThread(const StandbyThread&) = delete;
  StandbyThread& operator=(const StandbyThread&) = delete;
  ~StandbyThread();

  void start();
  void wake() const noexcept { signal_.raise(); }

  /// The application calls these under the biased lock.
  void note_use() noexcept { uses_.store(uses_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed); }
  /// The application has turned the reactor.
  void note_turn(std::uint64_t now) noexcept {
    note_use();
    if (now - postponed_at_ >= postpone_interval) [[unlikely]]
      postpone_takeover(now);
  }
  void application_sleeps(std::uint64_t now) noexcept;
  void application_wakes(std::uint64_t now) noexcept;
  /// With `Standby::always`, makes it take over now.
  void request_service() noexcept;

 private:
  /// In rough nanoseconds.
  static constexpr std::uint64_t postpone_interval = 1'000'000;

  [[gnu::noinline]] void postpone_takeover(std::uint64_t now) noexcept;
  void run() noexcept;
  bool application_is_away() noexcept;
  void serve() noexcept;
  /// Until the descriptor is readable, which it returns, or until `wake`.
  bool sleep(int descriptor) const noexcept;

  Reactor& reactor_;
  const Standby mode_;
  Signal signal_;
  Alarm alarm_;
  std::uint64_t postponed_at_ = 0;
  std::uint64_t asleep_since_ = 0;
  bool sleeps_long_ = false;             ///< The application's last sleep would have outlasted the timer.
  std::atomic<std::uint64_t> uses_ = 0;  ///< Relaxed: a stale value only makes it serve a little longer.
  /// Each side stores one and loads the other, with seq_cst, so a wake-up is never lost.
  std::atomic<bool> application_asleep_ = false;
  std::atomic<bool> parked_ = false;
  std::atomic<bool> requested_;  ///< The same holds for this and the next.
  std::atomic<bool> serving_ = false;
  std::atomic<bool> ending_ = false;
  std::thread thread_;
};

}  // namespace yonder::soft
