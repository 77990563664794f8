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
/// Postponing is a system call, and a large part of a call that sleeps. So the timer is 25 times as long for an
/// application that only sends, sleeps and receives: one that leaves nothing behind, in a process that has opened
/// no memory to peers. All that the thread then has to answer is the peer's keepalive.
///
/// With `Standby::always` it goes on after the application is back, for as long as it is the one to place peers'
/// writes, or completion channels are being armed. Beside an application that polls, it would only add a wake-up to
/// each operation, so then it goes back to the timer. Only in that mode does it poll for a moment before it sleeps.
class StandbyThread {
 public:
  /// `may_relax` allows the long timer.
  StandbyThread(Reactor& reactor, Standby mode, bool may_relax);
  StandbyThread(const StandbyThread&) = delete;
  StandbyThread& operator=(const StandbyThread&) = delete;
  ~StandbyThread();

  void start();
  void wake() const noexcept { signal_.raise(); }

  /// Peers may read or write this process's memory from now on. Any thread may call it.
  static void expect_accesses();

  /// There may be work to finish if the application leaves now. Under the biased lock.
  void expect_work() noexcept {
    idle_sleeps_ = 0;
    if (interval() != short_interval) [[unlikely]]
      shorten_timer();
  }

  /// The application calls these under the biased lock.
  void note_use() noexcept { uses_.store(uses_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed); }
  /// The application has turned the reactor.
  void note_turn(std::uint64_t now) noexcept {
    note_use();
    if (now - postponed_at_ >= interval()) [[unlikely]]
      postpone_takeover(now);
  }
  void application_sleeps(std::uint64_t now) noexcept;
  void application_wakes(std::uint64_t now) noexcept;
  /// With `Standby::always`, makes it take over now.
  void request_service() noexcept;

 private:
  struct All;

  /// In rough nanoseconds: how often the timer is postponed. A takeover comes at most twice as long after the
  /// application's last turn.
  static constexpr std::uint64_t short_interval = 1'000'000;
  static constexpr std::uint64_t long_interval = 25'000'000;

  [[nodiscard]] std::uint64_t interval() const noexcept { return interval_.load(); }
  [[gnu::noinline]] void shorten_timer() noexcept;
  void set_timer() const noexcept;
  [[gnu::noinline]] void postpone_takeover(std::uint64_t now) noexcept;
  void run() noexcept;
  bool application_is_away() noexcept;
  void serve() noexcept;
  /// Until the descriptor is readable, which it returns, or until `wake`.
  bool sleep(int descriptor) const noexcept;

  Reactor& reactor_;
  const Standby mode_;
  const bool may_relax_;
  All& all_;
  Signal signal_;
  Alarm alarm_;
  /// Whoever lengthens it or sets the timer by it looks again afterwards, with seq_cst, for `expect_accesses`.
  std::atomic<std::uint64_t> interval_ = short_interval;
  std::uint32_t idle_sleeps_ = 0;  ///< Since `expect_work`.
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
