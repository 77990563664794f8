#pragma once

#include <algorithm>
#include <array>

#include "base/clock.hpp"
#include "yonder/statistics.hpp"

namespace yonder::detail {

/// The bytes of the last second, in slots of a tenth.
class Rate {
 public:
  using Slot = std::chrono::duration<std::int64_t, std::deci>;

  static std::int64_t slot_of(Clock::time_point time) noexcept {
    return std::chrono::floor<Slot>(time.time_since_epoch()).count();
  }

  void add(Clock::time_point when, std::uint64_t bytes) noexcept {
    const std::int64_t slot = slot_of(when);
    for (latest_ = std::max(latest_, slot - kept); latest_ < slot;) slots_[place_of(++latest_)] = 0;
    if (slot <= latest_ - kept) return;
    slots_[place_of(slot)] += bytes;
    peak_ = std::max(peak_, second_up_to(latest_));
  }

  [[nodiscard]] Bandwidth at(Clock::time_point now) const noexcept {
    const std::int64_t slot = slot_of(now);
    // The newest slot is only partly over, so the rest of the second comes from the one before the oldest.
    const std::chrono::duration<double, Slot::period> left = Slot(slot + 1) - now.time_since_epoch();
    const std::uint64_t current =
        second_up_to(slot) + static_cast<std::uint64_t>(static_cast<double>(bytes_in(slot - 10)) * left.count());
    return {current, std::max(peak_, current)};
  }

 private:
  static constexpr std::int64_t kept = 16;

  static std::size_t place_of(std::int64_t slot) noexcept { return static_cast<std::size_t>(slot) % kept; }
  [[nodiscard]] std::uint64_t bytes_in(std::int64_t slot) const noexcept {
    return slot <= latest_ && slot > latest_ - kept ? slots_[place_of(slot)] : 0;
  }
  [[nodiscard]] std::uint64_t second_up_to(std::int64_t last) const noexcept {
    std::uint64_t sum = 0;
    for (std::int64_t slot = last - 9; slot <= last; ++slot) sum += bytes_in(slot);
    return sum;
  }

  std::int64_t latest_ = 0;
  std::uint64_t peak_ = 0;
  std::array<std::uint64_t, kept> slots_{};
};

}  // namespace yonder::detail
