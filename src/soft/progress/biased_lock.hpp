#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

#include "soft/progress/barrier.hpp"

namespace yonder::soft {

/// The lock of a reactor's state. For an engine with one application thread it is biased to that thread, the owner,
/// which enters with two plain accesses; the standby thread pays for taking over. Critical sections never nest or
/// block.
///
/// For several application threads it is `shared`: a mutex, until one thread has taken that many times in a row.
/// From then on that thread, and no other, gets the bias whenever it has done so.
class BiasedLock {
 public:
  explicit BiasedLock(bool shared) noexcept
      : shared_(shared), light_(has_barrier(Reach::process)), taken_(shared) {}

  [[nodiscard]] bool is_shared() const noexcept { return shared_; }

  /// A critical section of an application thread.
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

  /// The standby thread takes the bias away, unless the application is inside. It then brackets each turn
  /// with `resume` and `unlock`; `resume` fails once the owner is back. If the lock is shared, `take_over` only
  /// looks, and `resume` is a lock like any other.
  bool take_over() noexcept;
  bool resume() noexcept;
  [[gnu::noinline]] void unlock() noexcept;

  /// Returns once every critical section that may have missed the caller's earlier stores has ended. Not from
  /// inside one.
  void wait_for_holders() const noexcept;

 private:
  [[gnu::always_inline]] static void step(std::atomic<std::uint64_t>& steps) noexcept {
    steps.store(steps.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }
  /// Returns whether it took the mutex.
  [[gnu::noinline]] bool enter_shared() noexcept;
  [[gnu::noinline]] void leave_shared() noexcept;
  void lock() noexcept;
  [[gnu::cold]] void reclaim() noexcept;

  const bool shared_;
  const bool light_;
  /// The owner stores its steps and loads this; the standby thread does the reverse. One always sees the other.
  /// If the lock is shared, it is always set.
  std::atomic<bool> taken_;
  /// Odd while the owner is inside, and while the mutex is held. Leaving is a release, so it publishes the state.
  std::atomic<std::uint64_t> owner_steps_ = 0;
  std::atomic<std::uint64_t> locked_steps_ = 0;
  /// Only a hint, since a mutex is not fair: the standby thread stops relocking.
  std::atomic<bool> owner_waits_ = false;
  std::mutex mutex_;

  /// The bias of a shared lock, which works in the same way. Its holder never changes once set, since only one
  /// thread may ever count its steps.
  std::atomic<std::thread::id> bias_holder_{};
  std::atomic<bool> biased_ = false;
  std::atomic<std::uint64_t> biased_steps_ = 0;
  std::thread::id last_to_lock_;
  unsigned locks_in_a_row_ = 0;
  /// Whoever takes the bias sleeps until its holder has left. A yield would give one that shares its core, and
  /// goes on to spin, a whole time slice.
  std::mutex leaving_;
  std::condition_variable holder_left_;
};

}  // namespace yonder::soft
