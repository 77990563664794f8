#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/clock.hpp"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace yonder::soft::shm {

/// Chooses between two ways to do the same job by their recent times, and tries the slower one now and then.
class Race {
 public:
  [[nodiscard]] bool second_is_next() const noexcept { return (times_[1] < times_[0]) != (runs_ % 64 == 63); }

  /// Of the way that was next. One run that was interrupted counts for little.
  void note(std::uint64_t time) noexcept {
    std::uint64_t& mean = times_[second_is_next() ? 1 : 0];
    mean = mean == 0 ? time : (3 * mean + std::min(time, 2 * mean)) / 4;
    ++runs_;
  }

 private:
  std::array<std::uint64_t, 2> times_{};
  std::uint64_t runs_ = 0;
};

/// Copies long payloads into a lane's ring. A plain store first takes its line back from the reader's cache.
/// Between distant cores that is several times slower than storing past the caches, and between near ones faster.
class RingCopier {
 public:
  /// Whether `copy` takes this size. A shorter payload is not worth timing.
  static constexpr bool suits(std::size_t size) noexcept { return size >= 4096 && size % 64 == 0; }

  /// `to` is a multiple of 64.
  void copy(std::byte* to, const std::byte* from, std::size_t size) noexcept {
    const std::uint64_t start = rough_nanoseconds();
    const bool past_caches = race_.second_is_next();
    if (past_caches) {
      copy_past_caches(to, from, size);
    } else {
      std::memcpy(to, from, size);
    }
    // For 32 KiB. Past the caches the reader pays too, since it finds nothing in one.
    race_.note(((rough_nanoseconds() - start) << (past_caches ? 16 : 15)) / size);
  }

 private:
  static void copy_past_caches(std::byte* to, const std::byte* from, std::size_t size) noexcept {
#if defined(__x86_64__)
    // NOLINTBEGIN(portability-simd-intrinsics): nothing portable stores like this
    for (std::size_t at = 0; at < size; at += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
    }
    _mm_sfence();  // A release store does not order these.
                   // NOLINTEND(portability-simd-intrinsics)
#else
    std::memcpy(to, from, size);
#endif
  }

  Race race_;
};

}  // namespace yonder::soft::shm
