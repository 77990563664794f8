#include "soft/progress/standby.hpp"

#include <poll.h>

#include "base/log.hpp"
#include "base/spinner.hpp"
#include "base/thread.hpp"
#include "soft/progress/reactor.hpp"

namespace yonder::soft {
namespace {

/// A takeover comes at most this long after the last heartbeat.
constexpr std::chrono::microseconds longest_absence{1800};
/// In rough nanoseconds. A peer pays more than this to wake a thread.
constexpr std::uint64_t longest_spin = 30'000;
/// An application that comes by between these may be waiting for the core, and the scheduler makes a thread that
/// has spun wait for its next turn.
constexpr int lone_turns_to_spin = 16;
/// With `Standby::always`: how many turns beside the application it takes before it retreats, and how many more it
/// takes for each in which it placed a write.
constexpr int most_patience = 64;
constexpr int patience_per_write = 8;

}  // namespace

StandbyThread::~StandbyThread() {
  if (!thread_.joinable()) return;
  ending_.store(true);
  wake();
  thread_.join();
}

void StandbyThread::start() {
  if (mode_ != Standby::off) thread_ = start_thread("yonder-standby", [this] { run(); });
}

void StandbyThread::put_off(std::uint64_t now) noexcept {
  put_off_at_ = now;
  if (mode_ != Standby::off) alarm_.set(Clock::now() + longest_absence);
}

void StandbyThread::application_wakes() noexcept {
  const std::uint64_t now = rough_nanoseconds();
  application_asleep_.store(false);
  if (parked_.load() && parked_.exchange(false)) put_off(now);
  beat(now);
}

void StandbyThread::summon() noexcept {
  if (mode_ == Standby::always && !summoned_.exchange(true) && !serving_.load()) wake();
}

bool StandbyThread::sleep(int descriptor) const noexcept {
  std::array<pollfd, 2> watched{{{signal_.get(), POLLIN, 0}, {descriptor, POLLIN, 0}}};
  ::poll(watched.data(), watched.size(), -1);
  if (watched[0].revents != 0) signal_.clear();
  return watched[1].revents != 0;
}

void StandbyThread::run() noexcept {
  while (!ending_.load()) {
    // Only a shared biased lock has summons, and that needs no takeover.
    if (!summoned_.load() && !(application_is_away() && reactor_.lock().take_over())) continue;
    serving_.store(true);
    serve();
    serving_.store(false);
  }
}

bool StandbyThread::application_is_away() noexcept {
  alarm_.set(Clock::now() + longest_absence);
  while (sleep(alarm_.get()) && !ending_.load()) {
    // Before `parked_` is set, so as not to undo the alarm of an application that wakes.
    alarm_.set({});
    parked_.store(true);
    if (application_asleep_.load()) continue;
    parked_.store(false);
    return true;
  }
  return false;
}

void StandbyThread::serve() noexcept {
  log::write(log::Area::progress, log::Level::debug, "the standby thread takes over");
  const bool stays = mode_ == Standby::always;
  int patience = stays ? most_patience : 0;
  std::uint64_t seen = visits_.load(std::memory_order_relaxed);
  int lone_turns = 0;
  const auto needed = [&] {
    if (summoned_.exchange(false)) patience = most_patience;
    const std::uint64_t visits = visits_.load(std::memory_order_relaxed);
    const bool alone = std::exchange(seen, visits) == visits;
    lone_turns = alone ? std::min(lone_turns + 1, lone_turns_to_spin) : 0;
    return !ending_.load() && (alone || patience-- > 0);
  };
  Spinner spinner(stays ? longest_spin : 0);
  bool slept = true;
  while (needed() && reactor_.lock().resume()) {
    if (slept) reactor_.set_standby_asleep(false);
    reactor_.written() = false;
    const bool worked = reactor_.turn();
    if (worked) spinner.on_work();
    const bool may_spin = lone_turns == lone_turns_to_spin;
    slept = !worked && (!may_spin || spinner.should_sleep(reactor_.now())) && reactor_.park_all();
    if (stays && reactor_.written()) patience = std::min(patience + patience_per_write, most_patience);
    if (slept) reactor_.set_standby_asleep(true);
    reactor_.lock().unlock();
    if (slept) sleep(reactor_.descriptors().front());
  }
}

}  // namespace yonder::soft
