#pragma once

#include <atomic>
#include <cstdint>

#include "base/sanitizer.hpp"

namespace yonder {

/// bench/stats compares with a build that has none. That build is for nothing else.
#ifdef YONDER_WITHOUT_STATISTICS
inline constexpr bool keeps_statistics = false;
#else
inline constexpr bool keeps_statistics = true;
#endif

/// A number that one thread changes, with no locked instruction, and any thread reads. Relaxed: it guards nothing.
class Count {
 public:
  [[gnu::always_inline]] void operator+=(std::uint64_t amount) noexcept {
    if (!keeps_statistics) return;
#if defined(__x86_64__) && !YONDER_THREAD_SANITIZER
    // Compilers make three instructions of an atomic load and store.
    asm("addq %1, %0" : "+m"(value_) : "er"(amount));
#else
    set(*this + amount);
#endif
  }
  [[gnu::always_inline]] void operator++() noexcept { *this += 1; }
  [[gnu::always_inline]] void operator--() noexcept { *this += ~std::uint64_t{0}; }
  [[gnu::always_inline]] void set(std::uint64_t value) noexcept {
    if (keeps_statistics) value_.store(value, std::memory_order_relaxed);
  }
  operator std::uint64_t() const noexcept { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_ = 0;
};

}  // namespace yonder
