#include "soft/progress/standby.hpp"

#include <poll.h>

#include <set>

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "base/spinner.hpp"
#include "base/thread.hpp"
#include "soft/progress/reactor.hpp"

namespace yonder::soft {
namespace {

/// The timers of all processes expire on this grid. The kernel reprograms the hardware timer whenever its earliest
/// expiry changes, which costs microseconds in a virtual machine, and equal expiries spare most of that.
using Grid = std::chrono::duration<std::int64_t, std::ratio<1, 2000>>;
constexpr std::uint32_t idle_sleeps_to_relax = 4;
/// In rough nanoseconds. A peer pays more than this to wake a thread.
constexpr std::uint64_t longest_spin = 30'000;
/// It polls only after this many turns with no sign of the application. That may be waiting for the core, and the
/// scheduler makes a thread that has spun wait for its next time slice.
constexpr int lone_turns_to_spin = 16;
/// With `Standby::always`: how many turns it takes beside the application before it goes back to the timer, and how
/// many more for each turn in which it placed a write.
constexpr int most_turns_left = 64;
constexpr int turns_per_write = 8;

}  // namespace

struct StandbyThread::All {
  std::atomic<bool> accessed = false;
  std::mutex mutex;
  std::set<StandbyThread*> threads;
};

StandbyThread::StandbyThread(Reactor& reactor, Standby mode, bool may_relax)
    : reactor_(reactor),
      mode_(mode),
      may_relax_(may_relax && mode != Standby::off && mode != Standby::always),
      all_(per_process<All>()),
      requested_(mode == Standby::always) {
  const std::lock_guard lock(all_.mutex);
  all_.threads.insert(this);
}

StandbyThread::~StandbyThread() {
  {
    const std::lock_guard lock(all_.mutex);
    all_.threads.erase(this);
  }
  if (!thread_.joinable()) return;
  ending_.store(true);
  wake();
  thread_.join();
}

void StandbyThread::start() {
  if (mode_ != Standby::off) thread_ = start_thread("yonder-standby", [this] { run(); });
}

void StandbyThread::postpone_takeover(std::uint64_t now) noexcept {
  postponed_at_ = now;
  if (mode_ != Standby::off) set_timer();
}

void StandbyThread::set_timer() const noexcept {
  for (std::uint64_t used = 0; used != short_interval && used != interval();) {
    used = interval();
    alarm_.set(std::chrono::floor<Grid>(Clock::now() + 2 * std::chrono::nanoseconds(used)));
  }
}

void StandbyThread::shorten_timer() noexcept {
  if (interval_.exchange(short_interval) != short_interval) set_timer();
}

void StandbyThread::expect_accesses() {
  All& all = per_process<All>();
  if (all.accessed.load() || all.accessed.exchange(true)) return;
  const std::lock_guard lock(all.mutex);
  for (StandbyThread* thread : all.threads) thread->shorten_timer();
}

void StandbyThread::application_sleeps(std::uint64_t now) noexcept {
  asleep_since_ = now;
  application_asleep_.store(true);
  // Cancelling the timer is far cheaper than waking the thread for nothing, but wasted on a short sleep.
  if (sleeps_long_ && mode_ != Standby::off) {
    alarm_.set({});
    postponed_at_ = 0;
  }
}

void StandbyThread::application_wakes(std::uint64_t now) noexcept {
  if (application_asleep_.exchange(false)) sleeps_long_ = now - asleep_since_ >= interval() / 5 * 9;
  if (may_relax_ && ++idle_sleeps_ == idle_sleeps_to_relax && !all_.accessed.load()) {
    interval_.store(long_interval);
    if (all_.accessed.load()) interval_.store(short_interval);
    postponed_at_ = 0;
  }
  if (parked_.load() && parked_.exchange(false)) postpone_takeover(now);
  note_turn(now);
}

void StandbyThread::request_service() noexcept {
  if (mode_ == Standby::always && !requested_.exchange(true) && !serving_.load()) wake();
}

bool StandbyThread::sleep(int descriptor) const noexcept {
  std::array<pollfd, 2> watched{{{signal_.get(), POLLIN, 0}, {descriptor, POLLIN, 0}}};
  ::poll(watched.data(), watched.size(), -1);
  if (watched[0].revents != 0) signal_.clear();
  return watched[1].revents != 0;
}

void StandbyThread::run() noexcept {
  while (!ending_.load()) {
    // Service is requested only with a shared lock, which needs no takeover.
    if (!requested_.load() && !(application_is_away() && reactor_.lock().take_over())) continue;
    serving_.store(true);
    serve();
    serving_.store(false);
  }
}

bool StandbyThread::application_is_away() noexcept {
  set_timer();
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
  const bool always = mode_ == Standby::always;
  int turns_left = always ? most_turns_left : 0;
  std::uint64_t seen = uses_.load(std::memory_order_relaxed);
  int lone_turns = 0;
  const auto needed = [&] {
    if (requested_.exchange(false)) turns_left = most_turns_left;
    const std::uint64_t uses = uses_.load(std::memory_order_relaxed);
    const bool alone = std::exchange(seen, uses) == uses;
    lone_turns = alone ? std::min(lone_turns + 1, lone_turns_to_spin) : 0;
    return !ending_.load() && (alone || turns_left-- > 0);
  };
  Spinner spinner(always ? longest_spin : 0);
  bool slept = true;
  while (needed() && reactor_.lock().resume()) {
    // An application that sleeps in the reactor's epoll set handles the events itself.
    if (!reactor_.lock().is_shared() && application_asleep_.load()) return reactor_.lock().unlock();
    if (slept) reactor_.set_standby_asleep(false);
    reactor_.written() = false;
    const bool worked = reactor_.turn();
    if (worked) spinner.on_work();
    const bool may_spin = lone_turns == lone_turns_to_spin;
    slept = !worked && (!may_spin || spinner.should_sleep(reactor_.now())) && reactor_.park_all();
    if (always && reactor_.written()) turns_left = std::min(turns_left + turns_per_write, most_turns_left);
    if (slept) reactor_.set_standby_asleep(true);
    reactor_.lock().unlock();
    if (slept) sleep(reactor_.descriptors().front());
  }
}

}  // namespace yonder::soft
