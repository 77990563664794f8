#pragma once

#include <bit>
#include <cstdint>

namespace yonder {

/// Decides how long an idle loop polls before it sleeps. Polling saves a wake-up when the answer comes soon, but on
/// a shared core it keeps the peer from answering at all, so after a few misses it is tried only now and then.
/// Times are rough nanoseconds.
class Spinner {
 public:
  explicit Spinner(std::uint64_t limit) noexcept : limit_(limit) {}

  void on_work() noexcept {
    if (phase_ == Phase::spinning) misses_ = 0;
    phase_ = Phase::working;
  }

  bool should_sleep(std::uint64_t now) noexcept {
    if (phase_ == Phase::working) {
      const bool worth_a_try = misses_ < patience || std::has_single_bit(misses_) || misses_ % 128 == 0;
      until_ = now + (worth_a_try ? limit_ : 0);
      phase_ = Phase::spinning;
    }
    if (phase_ == Phase::spinning && now >= until_) {
      ++misses_;
      phase_ = Phase::sleeping;
    }
    return phase_ == Phase::sleeping;
  }

  /// After a long sleep, a lone event gets no polling, but one that follows it closely does.
  void on_wake(std::uint64_t slept) noexcept {
    if (slept > 2'000'000) misses_ = patience;
  }

 private:
  enum class Phase : std::uint8_t { working, spinning, sleeping };
  static constexpr std::uint32_t patience = 3;

  std::uint64_t limit_;
  std::uint64_t until_ = 0;
  std::uint32_t misses_ = 0;
  Phase phase_ = Phase::working;
};

}  // namespace yonder
