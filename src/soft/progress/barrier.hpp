// Asymmetric barriers. Where two sides each store and then load what the other stores, both need a fence. With
// membarrier(2) the rare side pays for both, and the busy side only keeps the compiler from reordering.
#pragma once

#include <atomic>

namespace yonder::soft {

/// Threads of this process, or of every process that has asked `has_barrier` for `host`.
enum class Reach : std::uint8_t { process, host };

/// Registers this process, and returns whether `heavy_barrier` works.
bool has_barrier(Reach reach) noexcept;
void heavy_barrier(Reach reach) noexcept;

/// The busy side's store. `light` says that the other side uses `heavy_barrier`.
template <class T>
void announce(std::atomic<T>& word, T value, bool light) noexcept {
  if (light) [[likely]] {
    word.store(value, std::memory_order_release);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  } else {
    word.store(value, std::memory_order_seq_cst);
  }
}

}  // namespace yonder::soft
