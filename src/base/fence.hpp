#pragma once

#include <atomic>

#include "base/sanitizer.hpp"

namespace yonder {

/// Keeps a copy's loads before the load that checks whether it was still allowed. The bytes belong to another
/// process, so the thread sanitizer, which refuses fences, has nothing to learn from this one.
inline void order_loads() noexcept {
#if !YONDER_THREAD_SANITIZER
  std::atomic_thread_fence(std::memory_order_acquire);
#endif
}

}  // namespace yonder
