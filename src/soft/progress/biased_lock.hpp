#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

#include "soft/progress/barrier.hpp"

namespace yonder::soft {

/// Lets one thread at a time into a reactor's state. A biased lock for a single application thread is biased to it:
/// that thread enters with two plain accesses, and the standby thread pays for taking over. Sections never nest or
/// block.
///
/// A shared biased lock is a lock, until one thread has taken that many times in a row. From then on that thread,
/// and no other, gets the bias whenever it has done so.
class BiasedLock {
 public:
  explicit BiasedLock(bool shared) noexcept
      : shared_(shared), light_(has_barrier(Reach::process)), taken_(shared) {}

  /// An application thread's stay.
  class Guard {
   public:
    [[gnu::always_inline]] explicit Guard(BiasedLock& biased_lock) noexcept : lock_(biased_lock) {
      if (biased_lock.shared_) [[unlikely]] {
        locked_ = biased_lock.enter_shared();
        return;
      }
      announce(biased_lock.owner_steps_, biased_lock.owner_steps_.load(std::memory_order_relaxed) + 1,
               biased_lock.light_);
      if (biased_lock.taken_.load(std::memory_order_seq_cst)) [[unlikely]]
        biased_lock.reclaim();
    }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    [[gnu::always_inline]] ~Guard() {
      if (lock_.shared_) [[unlikely]] {
        locked_ ? lock_.unlock() : lock_.leave_shared();
      } else {
        step(lock_.owner_steps_);
      }
    }

   private:
    BiasedLock& lock_;
    bool locked_ = false;
  };

  /// The fast path in, which makes no call, so that its function need save no register. Success counts only if
  /// `has_fast_path`. `leave` follows even after a failure.
  [[nodiscard]] bool has_fast_path() const noexcept { return light_ && !shared_; }
  [[nodiscard, gnu::always_inline]] bool try_enter() noexcept {
    announce(owner_steps_, owner_steps_.load(std::memory_order_relaxed) + 1, true);
    return !taken_.load(std::memory_order_seq_cst);
  }
  [[gnu::always_inline]] void leave() noexcept { step(owner_steps_); }

  /// The standby thread takes the bias away, unless the application is inside. It then brackets each spell of work
  /// with `resume` and `unlock`; `resume` fails once the owner is back. On a shared biased lock `take_over` only
  /// looks, and `resume` is a lock like any other.
  bool take_over() noexcept;
  bool resume() noexcept;
  [[gnu::noinline]] void unlock() noexcept;

  /// Returns once every stay that may have missed the caller's earlier stores has ended. Not from inside a stay.
  void wait_for_holders() const noexcept;

 private:
  static void step(std::atomic<std::uint64_t>& steps) noexcept {
    steps.store(steps.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }
  /// Returns whether it took the lock.
  [[gnu::noinline]] bool enter_shared() noexcept;
  [[gnu::noinline]] void leave_shared() noexcept;
  void lock() noexcept;
  [[gnu::cold]] void reclaim() noexcept;

  const bool shared_;
  const bool light_;
  /// The owner stores its steps and loads this; the standby thread does the reverse. One always sees the other.
  /// A shared biased lock is always taken.
  std::atomic<bool> taken_;
  /// Odd during a stay of the owner, and under the lock. Leaving is a release, so it publishes the state.
  std::atomic<std::uint64_t> owner_steps_ = 0;
  std::atomic<std::uint64_t> locked_steps_ = 0;
  /// Only a hint, since a mutex is not fair: the standby thread stops relocking.
  std::atomic<bool> owner_waits_ = false;
  std::mutex mutex_;

  /// A shared biased lock's bias, which works in the same way. Its holder never changes once set, since only one
  /// thread may ever count its steps.
  std::atomic<std::thread::id> favourite_{};
  std::atomic<bool> biased_ = false;
  std::atomic<std::uint64_t> biased_steps_ = 0;
  std::thread::id last_to_lock_;
  unsigned locks_in_a_row_ = 0;
  /// Whoever takes the bias sleeps until its holder has left. A yield would give one that shares its core, and
  /// goes on to spin, a whole time slice.
  std::mutex leaving_;
  std::condition_variable favourite_left_;
};

}  // namespace yonder::soft
