#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/clock.hpp"

namespace yonder::detail {

/// Decides when to read the peer's heartbeat, and when the peer is dead. The heartbeat is a count of milliseconds
/// that a thread of the peer keeps up, so it stops with the process even if the memory still answers, and how far
/// it has moved tells when the peer was last alive.
class Keepalive {
 public:
  enum class Verdict : std::uint8_t { wait, probe, dead };

  Keepalive() = default;
  Keepalive(Clock::duration limit, Clock::time_point now) noexcept : step_(limit / steps), alive_at_(now) {}

  /// Call it at `next()`. `busy` says that other requests have completed since, behind which a probe may be
  /// waiting.
  Verdict check(Clock::time_point now, bool busy) noexcept {
    if (now - alive_at_ < quiet_steps * step_ || (probing_ && busy)) {
      doubts_ = 0;
      return Verdict::wait;
    }
    // Counted in checks as well as in time, so that our own absence from the loop does not convict the peer.
    if (++doubts_ > least_doubts && now - alive_at_ >= (steps - 2) * step_) return Verdict::dead;
    return probing_ ? Verdict::wait : Verdict::probe;
  }

  void on_probe() noexcept { probing_ = true; }

  void on_heartbeat(Clock::time_point now, std::uint64_t heartbeat) noexcept {
    probing_ = false;
    if (heartbeat_ == heartbeat) return;
    const std::chrono::milliseconds advance(heartbeat_ ? std::min<std::uint64_t>(heartbeat - *heartbeat_, 1U << 30)
                                                       : 0);
    alive_at_ = heartbeat_ ? std::min(now, seen_at_ + advance) : now;
    heartbeat_ = heartbeat;
    seen_at_ = now;
    doubts_ = 0;
  }

  /// On a grid, so that many connections share one wake-up.
  [[nodiscard]] Clock::time_point next(Clock::time_point now) const noexcept {
    const Clock::time_point earliest = std::max(now, alive_at_ + quiet_steps * step_);
    return earliest - earliest.time_since_epoch() % step_ + step_;
  }

 private:
  static constexpr int steps = 20;
  static constexpr int quiet_steps = 12;
  static constexpr int least_doubts = 6;

  Clock::duration step_{};
  Clock::time_point alive_at_;
  Clock::time_point seen_at_;
  std::optional<std::uint64_t> heartbeat_;
  int doubts_ = 0;
  bool probing_ = false;
};

}  // namespace yonder::detail
