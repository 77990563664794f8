#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/clock.hpp"

namespace yonder::soft::iwarp {

/// Like TCP's delayed acknowledgement, for the response to a proof. While the application replies to each of the
/// peer's Writes at once, that response waits to share the reply's TCP segment. Times are rough nanoseconds.
class Piggyback {
 public:
  [[nodiscard]] bool pays() const noexcept { return responded_at_ == 0 && quick_replies_ == quick_replies_to_wait; }

  /// A response has just been sent or held back.
  void on_response(std::uint64_t now) noexcept {
    if (std::exchange(responded_at_, now) != 0) quick_replies_ = 0;
  }

  /// The application has posted a request.
  void on_posted() noexcept {
    if (responded_at_ == 0) return;
    const bool quick = rough_nanoseconds() - std::exchange(responded_at_, 0) < quick_reply;
    quick_replies_ = quick ? std::min(quick_replies_ + 1, quick_replies_to_wait) : 0;
  }

  [[nodiscard]] bool expects_reply(std::uint64_t now) const noexcept { return now - responded_at_ < quick_reply; }

 private:
  static constexpr std::uint64_t quick_reply = 4'000;
  static constexpr std::uint32_t quick_replies_to_wait = 8;

  std::uint64_t responded_at_ = 0;  ///< 0 once a request has followed.
  std::uint32_t quick_replies_ = 0;
};

}  // namespace yonder::soft::iwarp
