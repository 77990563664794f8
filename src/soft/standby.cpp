#include "soft/standby.hpp"

#include <poll.h>

#include "base/log.hpp"
#include "base/thread.hpp"
#include "soft/reactor.hpp"

namespace yonder::soft {
namespace {

/// A takeover comes one to two of these after the last heartbeat.
constexpr timespec watch_period{.tv_sec = 0, .tv_nsec = 900'000};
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

void StandbyThread::application_wakes() noexcept {
  beat();
  application_asleep_.store(false);
  if (parked_.load()) wake();
}

void StandbyThread::summon() noexcept {
  if (mode_ == Standby::always && !summoned_.exchange(true) && !serving_.load()) wake();
}

void StandbyThread::sleep(const timespec* timeout, int other) const noexcept {
  std::array<pollfd, 2> watched{{{signal_.get(), POLLIN, 0}, {other, POLLIN, 0}}};
  ppoll(watched.data(), watched.size(), timeout, nullptr);
  if (watched[0].revents != 0) signal_.clear();
}

void StandbyThread::run() noexcept {
  while (!ending_.load()) {
    if (!(summoned_.load() || application_is_away()) || !reactor_.gate().take_over()) continue;
    serving_.store(true);
    serve();
    serving_.store(false);
  }
}

bool StandbyThread::application_is_away() noexcept {
  const std::uint64_t before = beats_.load(std::memory_order_relaxed);
  sleep(&watch_period);
  if (beats_.load(std::memory_order_relaxed) != before || ending_.load()) return false;
  parked_.store(true);
  const bool waits_in_library = application_asleep_.load();
  if (waits_in_library) sleep(nullptr);
  parked_.store(false);
  return !waits_in_library;
}

void StandbyThread::serve() noexcept {
  log::write(log::Area::progress, log::Level::debug, "the standby thread takes over");
  const bool stays = mode_ == Standby::always;
  int patience = stays ? most_patience : 0;
  std::uint64_t seen = beats_.load(std::memory_order_relaxed);
  const auto needed = [&] {
    if (summoned_.exchange(false)) patience = most_patience;
    const std::uint64_t beats = beats_.load(std::memory_order_relaxed);
    return !ending_.load() && (std::exchange(seen, beats) == beats || patience-- > 0);
  };
  bool slept = true;
  while (needed() && reactor_.gate().resume()) {
    if (slept) reactor_.set_standby_asleep(false);
    reactor_.written() = false;
    slept = !reactor_.turn() && reactor_.park_all();
    if (stays && reactor_.written()) patience = std::min(patience + patience_per_write, most_patience);
    if (slept) reactor_.set_standby_asleep(true);
    reactor_.gate().unlock();
    if (slept) sleep(nullptr, reactor_.descriptors().front());
  }
}

}  // namespace yonder::soft
