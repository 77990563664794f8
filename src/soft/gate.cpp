#include "soft/gate.hpp"

#include <thread>

namespace yonder::soft {

void Gate::lock() noexcept {
  mutex_.lock();
  locked_steps_.fetch_add(1, std::memory_order_seq_cst);
}

void Gate::unlock() noexcept {
  step(locked_steps_);
  mutex_.unlock();
}

void Gate::reclaim() noexcept {
  step(owner_steps_);
  owner_waits_.store(true, std::memory_order_relaxed);
  const std::lock_guard lock(mutex_);
  owner_waits_.store(false, std::memory_order_relaxed);
  taken_.store(false, std::memory_order_relaxed);
  owner_steps_.fetch_add(1, std::memory_order_seq_cst);
}

bool Gate::take_over() noexcept {
  if (shared_) return true;
  const std::lock_guard lock(mutex_);
  if (taken_.exchange(true, std::memory_order_seq_cst)) return true;
  if (light_) heavy_barrier(Reach::process);
  if (owner_steps_.load(std::memory_order_seq_cst) % 2 == 0) return true;
  taken_.store(false, std::memory_order_release);
  return false;
}

bool Gate::resume() noexcept {
  if (owner_waits_.load(std::memory_order_relaxed)) return false;
  lock();
  if (shared_ || taken_.load(std::memory_order_relaxed)) return true;
  unlock();
  return false;
}

void Gate::wait_for_stays() const noexcept {
  if (light_) heavy_barrier(Reach::process);
  for (const auto* steps : {&owner_steps_, &locked_steps_}) {
    const std::uint64_t seen = steps->load(std::memory_order_seq_cst);
    for (int tries = 0; seen % 2 == 1 && steps->load(std::memory_order_acquire) == seen; ++tries) {
      // Yielding alone would never let in a thread of lower priority.
      tries < 100 ? std::this_thread::yield() : std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
}

}  // namespace yonder::soft
