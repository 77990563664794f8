#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/clock.hpp"
#include "device/traffic.hpp"

namespace yonder::detail {

/// Decides when to read the peer's heartbeat, and when the peer is dead. The heartbeat is a count of milliseconds
/// that a thread of the peer keeps up, so it stops with the process even if the memory still answers, and how far
/// it has moved tells when the peer was last alive. On a slow link the probe waits behind other bytes, and
/// meanwhile their progress counts as life.
class Keepalive {
 public:
  enum class Verdict : std::uint8_t { wait, probe, dead };

  Keepalive() = default;
  Keepalive(Clock::duration limit, Clock::time_point now) noexcept
      : step_(limit / steps), alive_at_(now), checked_at_(now) {}

  /// Call it at `next()`. `busy` says that other requests have completed since the last call.
  Verdict check(Clock::time_point now, bool busy, const device::Traffic& traffic = {}) noexcept {
    // Acknowledgements count only while the link has a backlog: a stopped peer's kernel acknowledges the probe too.
    const bool draining = traffic.acknowledged > traffic_.acknowledged && traffic.acknowledged < traffic_.sent;
    const bool probe_is_queued =
        probing_ && !stopped_ && (busy || draining || traffic.received > traffic_.received);
    if (probe_is_queued) alive_at_ = std::max(alive_at_, checked_at_);
    checked_at_ = now;
    traffic_ = traffic;
    if (probe_is_queued || now - alive_at_ < quiet_steps * step_) {
      doubts_ = 0;
      return Verdict::wait;
    }
    // Counted in checks as well as in time, so that our own absence from the loop does not convict the peer.
    if (++doubts_ > least_doubts && now - alive_at_ >= (steps - 2) * step_) return Verdict::dead;
    return probing_ ? Verdict::wait : Verdict::probe;
  }

  void on_probe() noexcept {
    probing_ = true;
    probed_at_ = checked_at_;
  }

  void on_heartbeat(Clock::time_point now, std::uint64_t heartbeat) noexcept {
    probing_ = false;
    stopped_ = heartbeat_ == heartbeat && probed_at_ - seen_at_ >= quiet_steps * step_;
    if (heartbeat_ == heartbeat) return;
    const std::chrono::milliseconds advance(heartbeat_ ? std::min<std::uint64_t>(heartbeat - *heartbeat_, 1U << 30)
                                                       : 0);
    alive_at_ = heartbeat_ ? std::clamp(seen_at_ + advance, alive_at_, now) : now;
    heartbeat_ = heartbeat;
    seen_at_ = now;
    doubts_ = 0;
  }

  /// On a grid, so that many connections share one wake-up.
  [[nodiscard]] Clock::time_point next(Clock::time_point now) const noexcept {
    const Clock::time_point earliest = probing_ ? now : std::max(now, alive_at_ + quiet_steps * step_);
    return earliest - earliest.time_since_epoch() % step_ + step_;
  }

 private:
  static constexpr int steps = 20;
  static constexpr int quiet_steps = 11;
  /// The steps in which a probe must be answered: five for a pause, and two for the peer's standby thread, which
  /// may take 50 ms to take over.
  static constexpr int least_doubts = 7;

  Clock::duration step_{};
  Clock::time_point alive_at_;
  Clock::time_point checked_at_;
  Clock::time_point probed_at_;
  Clock::time_point seen_at_;  ///< When the heartbeat first had its present value.
  device::Traffic traffic_;    ///< At the last check.
  std::optional<std::uint64_t> heartbeat_;
  int doubts_ = 0;
  bool probing_ = false;
  bool stopped_ = false;  ///< The heartbeat stands still, so any traffic is only the work of the peer's NIC.
};

}  // namespace yonder::detail
