#include "soft/progress/biased_lock.hpp"

#include <utility>

namespace yonder::soft {
namespace {

/// Taking the bias away costs about as much as this many locks.
constexpr unsigned locks_to_earn_bias = 512;

void wait_for_holder(const std::atomic<std::uint64_t>& steps) noexcept {
  const std::uint64_t seen = steps.load(std::memory_order_seq_cst);
  for (int tries = 0; seen % 2 == 1 && steps.load(std::memory_order_acquire) == seen; ++tries) {
    // Yielding alone would never let in a thread of lower priority.
    tries < 100 ? std::this_thread::yield() : std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

}  // namespace

bool BiasedLock::enter_shared() noexcept {
  const std::thread::id self = std::this_thread::get_id();
  const bool is_holder = bias_holder_.load(std::memory_order_relaxed) == self;
  if (is_holder && biased_.load(std::memory_order_relaxed)) {
    announce(biased_steps_, biased_steps_.load(std::memory_order_relaxed) + 1, true);
    if (biased_.load(std::memory_order_seq_cst)) return false;
    leave_shared();
  }
  lock();
  if (std::exchange(last_to_lock_, self) != self) locks_in_a_row_ = 0;
  if (++locks_in_a_row_ == locks_to_earn_bias && light_) {
    std::thread::id nobody;
    if (is_holder || bias_holder_.compare_exchange_strong(nobody, self))
      biased_.store(true, std::memory_order_relaxed);
  }
  return true;
}

void BiasedLock::leave_shared() noexcept {
  announce(biased_steps_, biased_steps_.load(std::memory_order_relaxed) + 1, true);
  if (biased_.load(std::memory_order_seq_cst)) [[likely]]
    return;
  {
    const std::lock_guard waiter_is_asleep(leaving_);
  }
  holder_left_.notify_one();
}

void BiasedLock::lock() noexcept {
  mutex_.lock();
  if (biased_.load(std::memory_order_relaxed)) [[unlikely]] {
    biased_.store(false, std::memory_order_seq_cst);
    heavy_barrier(Reach::process);
    std::unique_lock leaving(leaving_);
    holder_left_.wait(leaving, [&] { return biased_steps_.load(std::memory_order_seq_cst) % 2 == 0; });
  }
  locked_steps_.fetch_add(1, std::memory_order_seq_cst);
}

void BiasedLock::unlock() noexcept {
  step(locked_steps_);
  mutex_.unlock();
}

void BiasedLock::reclaim() noexcept {
  step(owner_steps_);
  owner_waits_.store(true, std::memory_order_relaxed);
  const std::lock_guard lock(mutex_);
  owner_waits_.store(false, std::memory_order_relaxed);
  taken_.store(false, std::memory_order_relaxed);
  owner_steps_.fetch_add(1, std::memory_order_seq_cst);
}

bool BiasedLock::take_over() noexcept {
  if (shared_) return (biased_steps_.load() | locked_steps_.load()) % 2 == 0;
  const std::lock_guard lock(mutex_);
  if (taken_.exchange(true, std::memory_order_seq_cst)) return true;
  if (light_) heavy_barrier(Reach::process);
  if (owner_steps_.load(std::memory_order_seq_cst) % 2 == 0) return true;
  taken_.store(false, std::memory_order_release);
  return false;
}

bool BiasedLock::resume() noexcept {
  if (owner_waits_.load(std::memory_order_relaxed)) return false;
  lock();
  last_to_lock_ = {};
  if (taken_.load(std::memory_order_relaxed)) return true;
  unlock();
  return false;
}

void BiasedLock::wait_for_holders() const noexcept {
  if (light_ && (!shared_ || bias_holder_.load() != std::thread::id())) heavy_barrier(Reach::process);
  wait_for_holder(shared_ ? biased_steps_ : owner_steps_);
  wait_for_holder(locked_steps_);
}

}  // namespace yonder::soft
