#include "base/spinner.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace yonder {
namespace {

constexpr std::uint32_t most_misses = 3;
constexpr std::uint32_t misses_per_try = 128;
constexpr std::uint64_t long_factor = 6;
constexpr std::uint32_t most_long_waits = 32;

/// On a core of its own, a wait polls this long before it yields, and on a shared core half as long.
constexpr std::uint64_t polling_before_yield = 2'000;
constexpr std::uint64_t yield_interval = 50'000;
constexpr std::uint32_t yields_per_check = 8;
/// What a yield to another thread counts against the limit, however long that thread runs.
constexpr std::uint64_t yield_cost = 25'000;
/// Less than the scheduler's time slice.
constexpr std::uint64_t long_yield = 1'500'000;
constexpr std::uint64_t longest_suspension = 2'000'000'000;

}  // namespace

std::uint64_t Spinner::involuntary_switches() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return static_cast<std::uint64_t>(usage.ru_nivcsw);
}

void Spinner::set_limit(std::chrono::microseconds spin) noexcept {
  limit_ = static_cast<std::uint64_t>(std::clamp<std::int64_t>(spin.count(), 0, 1LL << 40)) * 1000;
  update_pays();
}

void Spinner::update_pays() noexcept {
  pays_ = limit_ > 0 && !core_is_shared_ && !suspended_ && (misses_ < most_misses || long_waits_ > 0);
}

void Spinner::forget_misses() noexcept {
  misses_ = long_waits_ = 0;
  may_wait_long_ = true;
  update_pays();
}

bool Spinner::should_sleep(std::uint64_t now) noexcept {
  if (phase_ == Phase::working) {
    suspended_ = now < suspended_until_;
    tries_ = !suspended_ && (long_waits_ > 0 || misses_ < most_misses || std::has_single_bit(misses_) ||
                             misses_ % misses_per_try == 0);
    since_ = now;
    phase_ = suspended_ ? Phase::sleeping : Phase::spinning;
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
  update_pays();
  return phase_ == Phase::sleeping;
}

/// After a long sleep, a lone event gets no polling, but one that follows it closely does. A very short one shows a
/// peer that was waiting for the core.
void Spinner::on_wake(std::uint64_t slept) noexcept {
  if (slept > 2'000'000) {
    misses_ = most_misses;
  } else if (tries_ && may_wait_long_ && !core_is_shared_ && misses_ > 1 && slept > limit_ / 2 &&
             slept < long_factor * limit_) {
    long_waits_ = most_long_waits;
  }
  update_pays();
}

bool Spinner::should_yield(std::uint64_t now) const noexcept {
  if (core_is_shared_) return now - since_ >= polling_before_yield / 2;
  return now - since_ >= polling_before_yield && now - yielded_at_ >= yield_interval;
}

void Spinner::on_yield(std::uint64_t start, std::uint64_t end, Polls polls, std::uint64_t (*switches)()) noexcept {
  yielded_at_ = end;
  const std::uint64_t took = end - start;
  if (core_is_shared_ || took > yield_cost) since_ += took - yield_cost;
  bool stays_shared = false;
  if (++yields_ >= (core_is_shared_ ? yields_per_check : 1)) {
    const std::uint64_t count = switches();
    const bool shared = (count - switches_) * 4 >= yields_;
    stays_shared = std::exchange(core_is_shared_, shared) && shared;
    switches_ = count;
    yields_ = 0;
  }
  const bool long_again = took >= long_yield && recent_long_yields_ != 0;
  recent_long_yields_ = static_cast<std::uint8_t>(recent_long_yields_ << 1 | (took >= long_yield ? 1 : 0));
  if (long_again || (stays_shared && polls == Polls::sockets)) suspend(start, end);
  update_pays();
}

/// For twice as long as the yield took, and for longer each time if it happens again soon after.
void Spinner::suspend(std::uint64_t start, std::uint64_t end) noexcept {
  const std::uint64_t least = 2 * std::max(end - start, long_yield);
  const bool again = start < suspended_until_ + 4 * suspension_;
  suspension_ = std::min(std::clamp(again ? 4 * suspension_ : 0, least, 64 * least), longest_suspension);
  suspended_until_ = end + suspension_;
  suspended_ = true;
  tries_ = false;
  phase_ = Phase::sleeping;
}

}  // namespace yonder
