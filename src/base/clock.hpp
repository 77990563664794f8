#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>

namespace yonder {

using Clock = std::chrono::steady_clock;

/// For a time-out that may be `max()`, meaning never, and would overflow the clock.
constexpr std::chrono::milliseconds at_most_a_year(std::chrono::milliseconds time) noexcept {
  return time < std::chrono::years(1) ? time : std::chrono::years(1);
}

/// A cheap counter of roughly nanoseconds, good to a factor of about two. It only paces polling: deadlines use
/// Clock.
inline std::uint64_t rough_nanoseconds() noexcept {
#if defined(__x86_64__)
  return __builtin_ia32_rdtsc() / 2;
#else
  return static_cast<std::uint64_t>(std::chrono::nanoseconds(Clock::now().time_since_epoch()).count());
#endif
}

/// A negative duration counts as zero.
inline timespec to_timespec(std::chrono::nanoseconds duration) noexcept {
  const auto count = duration.count() < 0 ? 0 : duration.count();
  return {.tv_sec = count / 1'000'000'000, .tv_nsec = count % 1'000'000'000};
}

}  // namespace yonder
