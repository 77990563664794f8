#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/clock.hpp"

namespace yonder::soft::iwarp {

/// Learns whether the application answers each of the peer's requests with one of its own at once. If so, the wire
/// holds back the proof that the peer waits for, to send both together. If the application leaves instead, the
/// standby thread sends it.
class ReplyHabit {
 public:
  [[nodiscard]] bool would_hold() const noexcept {
    return asked_at_ == 0 && quick_replies_ == quick_replies_to_hold;
  }

  /// A proof has just been sent or held back. Times are rough nanoseconds.
  void on_asked(std::uint64_t now) noexcept {
    if (std::exchange(asked_at_, now) != 0) quick_replies_ = 0;
  }

  /// The application has posted a request.
  void on_posted() noexcept {
    if (asked_at_ == 0) return;
    const bool quick = rough_nanoseconds() - std::exchange(asked_at_, 0) < quick_reply;
    quick_replies_ = quick ? std::min(quick_replies_ + 1, quick_replies_to_hold) : 0;
  }

  [[nodiscard]] bool expects_reply(std::uint64_t now) const noexcept { return now - asked_at_ < quick_reply; }

 private:
  static constexpr std::uint64_t quick_reply = 4'000;
  static constexpr std::uint32_t quick_replies_to_hold = 8;

  std::uint64_t asked_at_ = 0;  ///< 0 once a request has followed.
  std::uint32_t quick_replies_ = 0;
};

}  // namespace yonder::soft::iwarp
