// Reading the clock costs as much as a small operation, so a busy thread times only some events. Each sample counts
// for the events that were passed over before it.
#pragma once

#include <algorithm>
#include <utility>

#include "base/clock.hpp"
#include "base/count.hpp"

namespace yonder::detail {

/// An operation that is being timed.
struct LatencySample {
  Clock::time_point start;
  std::uint32_t weight = 0;
};

/// Says which event is the next to be timed.
class Countdown {
 public:
  [[gnu::always_inline]] bool due() noexcept { return keeps_statistics && --left_ == 0; }
  /// After `due`: gives this sample's weight.
  std::uint32_t restart(std::uint32_t gap) noexcept { return std::exchange(gap_, left_ = gap); }
  /// For an event that will ask again.
  void pass_over_one() noexcept { ++left_; }
  /// Events may have become rare, and a long gap would then take hours.
  void sample_next() noexcept { gap_ = left_ = 1; }

 private:
  std::uint32_t left_ = 1;
  std::uint32_t gap_ = 1;
};

/// Draws gaps so that one thread samples one kind of event about every 250 µs, however many connections it has.
/// Up to every 16th event, the aim is 8 ms instead, or a host of many slow clients would time all that they do.
class SamplingPace {
 public:
  /// Called for each sample. Gaps are random, or they could fall in step with a program's own pattern.
  std::uint32_t next_gap(Clock::time_point now) noexcept {
    const Clock::duration passed = now - std::exchange(last_, now);
    const std::chrono::nanoseconds interval = mean_ < 16 ? long_interval : short_interval;
    if (passed < interval / 2) mean_ = std::min(2 * mean_, most);
    if (passed > interval * 2) {
      const auto slow = std::clamp<std::int64_t>(std::min(mean_, 16U) * long_interval / passed, 1, 16);
      mean_ = static_cast<std::uint32_t>(std::max(mean_ * short_interval / passed, slow));
    }
    random_ = random_ * 48'271 % 0x7fff'ffff;  // std::minstd_rand, whose header would slow every build of the loop.
    return 1 + static_cast<std::uint32_t>(random_ % (2 * mean_ - 1));
  }
  [[nodiscard]] Clock::time_point last() const noexcept { return last_; }

 private:
  static constexpr std::chrono::nanoseconds short_interval = std::chrono::microseconds(250);
  static constexpr std::chrono::nanoseconds long_interval = std::chrono::milliseconds(8);
  static constexpr std::uint32_t most = 4096;

  std::uint32_t mean_ = 1;
  Clock::time_point last_;
  std::uint64_t random_ = 1;
};

/// Estimates the time that a thread spends on one kind of work.
class WorkSampler : public Countdown {
 public:
  /// After `due`: does the work, and adds the estimate for it and for what was passed over to `nanoseconds`.
  template <class Work>
  void time(Count& nanoseconds, Work work) noexcept {
    const Clock::time_point previous = pace_.last();
    const Clock::time_point start = Clock::now();
    const std::uint32_t weight = restart(pace_.next_gap(start));
    work();
    const Clock::duration taken = Clock::now() - start;
    // A rare slow event must not make the others seem to have taken more time than there was.
    const Clock::duration others = std::min<Clock::duration>(taken * (weight - 1), start - previous);
    nanoseconds += static_cast<std::uint64_t>(std::chrono::nanoseconds(taken + others).count());
  }

 private:
  SamplingPace pace_;
};

/// A context's.
struct Samplers {
  WorkSampler callbacks;
  WorkSampler completions;
  SamplingPace operations;  ///< Each connection has its own countdown.
};

}  // namespace yonder::detail
