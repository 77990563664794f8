#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include "base/descriptor.hpp"
#include "yonder/tuning.hpp"

namespace yonder::soft {

class Reactor;

/// Turns the reactor while the application does not. It sleeps on an alarm that the application keeps putting off,
/// so beside a busy application it never runs.
///
/// With `Standby::always` it stays on the wires when the application comes back, for as long as that pays: while it
/// is the one to place peers' writes, or completion channels are being armed. Beside an application that polls, it
/// would only add a wake-up to each operation, so then it goes back to the alarm. Only in that mode does it poll
/// for a moment before it sleeps, and only while that finds work.
class StandbyThread {
 public:
  StandbyThread(Reactor& reactor, Standby mode)
      : reactor_(reactor), mode_(mode), summoned_(mode == Standby::always) {}
  StandbyThread(const StandbyThread&) = delete;
  StandbyThread& operator=(const StandbyThread&) = delete;
  ~StandbyThread();

  void start();
  void wake() const noexcept { signal_.raise(); }

  /// The application calls these under the biased lock.
  void visit() noexcept { visits_.store(visits_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed); }
  /// A visit that has served the peers.
  void beat(std::uint64_t now) noexcept {
    visit();
    if (now - put_off_at_ >= put_off_interval) [[unlikely]]
      put_off(now);
  }
  void application_sleeps() noexcept { application_asleep_.store(true); }
  void application_wakes() noexcept;
  void summon() noexcept;

 private:
  /// In rough nanoseconds.
  static constexpr std::uint64_t put_off_interval = 1'000'000;

  [[gnu::noinline]] void put_off(std::uint64_t now) noexcept;
  void run() noexcept;
  bool application_is_away() noexcept;
  void serve() noexcept;
  /// Until the descriptor is readable, which it returns, or until `wake`.
  bool sleep(int descriptor) const noexcept;

  Reactor& reactor_;
  const Standby mode_;
  Signal signal_;
  Alarm alarm_;
  std::uint64_t put_off_at_ = 0;
  std::atomic<std::uint64_t> visits_ = 0;  ///< Relaxed: a stale value only delays a retreat.
  /// Each side stores one and loads the other, with seq_cst, so a wake-up is never lost.
  std::atomic<bool> application_asleep_ = false;
  std::atomic<bool> parked_ = false;
  std::atomic<bool> summoned_;  ///< The same holds for this and the next.
  std::atomic<bool> serving_ = false;
  std::atomic<bool> ending_ = false;
  std::thread thread_;
};

}  // namespace yonder::soft
