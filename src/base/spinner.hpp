#pragma once

#include <bit>
#include <cstdint>

namespace yonder {

/// Decides how long an idle loop polls before it sleeps. Polling saves a wake-up when the answer comes soon, but on
/// a shared core it keeps the peer from answering at all, so after a few misses it is tried only now and then.
///
/// Where waking takes longer than the limit, as on a busy virtual machine, two peers that have both gone to sleep
/// would each miss the other for good. So misses that look like that are followed by a few longer waits.
///
/// Times are rough nanoseconds.
class Spinner {
 public:
  explicit Spinner(std::uint64_t limit) noexcept : limit_(limit) {}

  void on_work() noexcept {
    if (phase_ == Phase::spinning) {
      misses_ = long_waits_ = 0;
      may_wait_long_ = true;
    }
    phase_ = Phase::working;
  }

  [[nodiscard]] bool pays() const noexcept { return limit_ > 0 && (misses_ < patience || long_waits_ > 0); }

  bool should_sleep(std::uint64_t now) noexcept {
    if (phase_ == Phase::working) {
      tries_ = long_waits_ > 0 || misses_ < patience || std::has_single_bit(misses_) || misses_ % 128 == 0;
      since_ = now;
      phase_ = Phase::spinning;
    }
    if (phase_ == Phase::spinning && (!tries_ || now - since_ >= limit_)) {
      ++misses_;
      phase_ = long_waits_ > 0 ? Phase::overtime : Phase::sleeping;
      if (long_waits_ > 0 && --long_waits_ == 0) may_wait_long_ = false;
    }
    if (phase_ == Phase::overtime && now - since_ >= long_factor * limit_) {
      long_waits_ = 0;
      tries_ = false;
      phase_ = Phase::sleeping;
    }
    return phase_ == Phase::sleeping;
  }

  /// After a long sleep, a lone event gets no polling, but one that follows it closely does. A very short one shows
  /// a peer that was waiting for the core.
  void on_wake(std::uint64_t slept) noexcept {
    if (slept > 2'000'000) {
      misses_ = patience;
    } else if (tries_ && may_wait_long_ && misses_ > 1 && slept > limit_ / 2 && slept < long_factor * limit_) {
      long_waits_ = most_long_waits;
    }
  }

 private:
  enum class Phase : std::uint8_t { working, spinning, overtime, sleeping };
  static constexpr std::uint32_t patience = 3;
  static constexpr std::uint64_t long_factor = 6;
  static constexpr std::uint32_t most_long_waits = 32;

  std::uint64_t limit_;
  std::uint64_t since_ = 0;
  std::uint32_t misses_ = 0;
  std::uint32_t long_waits_ = 0;
  bool may_wait_long_ = true;  ///< Not once they have all been used with no quick answer: the work is just sparse.
  bool tries_ = false;
  Phase phase_ = Phase::working;
};

}  // namespace yonder
