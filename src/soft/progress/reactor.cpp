#include "soft/progress/reactor.hpp"

namespace yonder::soft {
namespace {

/// While some source is polled, the others are looked at this often, so that one system call serves many
/// operations.
constexpr std::uint64_t check_interval = 40'000;
/// A stream leaves nothing else in the caches, which makes that call dearer.
constexpr std::uint64_t check_interval_for_streams = 200'000;
/// A source that was idle for this long is parked, so that idle connections cost nothing.
constexpr std::uint64_t sweep_interval = 1'000'000;
/// A source counts as interactive after more uses than a keepalive takes, with no such rest in between.
constexpr std::uint64_t uses_to_be_interactive = 12;
constexpr std::uint64_t long_rest = 50'000'000;

}  // namespace

void Source::watch(const Descriptor& descriptor, std::uint32_t events) {
  reactor_.epoll_.add(descriptor.get(), events, this);
  watched_ = descriptor.get();
  events_ = events;
}

void Source::rewatch(std::uint32_t events) noexcept {
  if (watched_ >= 0 && std::exchange(events_, events) != events) reactor_.epoll_.modify(watched_, events, this);
}

bool Source::rewatch_or_leave(std::uint32_t events) noexcept {
  if (watched_ < 0 || events_ == events) return true;
  if (events == 0) {
    reactor_.epoll_.remove(watched_);
  } else if (events_ != 0) {
    reactor_.epoll_.modify(watched_, events, this);
  } else if (!reactor_.epoll_.try_add(watched_, events, this)) {
    return false;
  }
  events_ = events;
  return true;
}

void Source::unwatch() noexcept {
  unlink();
  if (watched_ < 0) return;
  reactor_.epoll_.remove(std::exchange(watched_, -1));
  if (reactor_.last_input_ == this) reactor_.last_input_ = reactor_.sole_input_ = nullptr;
  for (epoll_event& event : std::span(reactor_.ready_).first(reactor_.ready_count_)) {
    if (event.data.ptr == this) event.data.ptr = nullptr;
  }
}

void Source::join_active() noexcept {
  reactor_.active_.push_back(*this);
  if (rough_nanoseconds() - active_at_ >= long_rest) {
    uses_ = 1;
    uses_at_sweep_ = 0;
  }
  // Whoever sleeps on the descriptors does not know that this source now needs polling.
  if (std::exchange(reactor_.standby_asleep_, false)) {
    reactor_.standby_.visit();
    reactor_.standby_.wake();
  }
  if (reactor_.armed_ > 0) reactor_.wake_application();
}

Reactor::Reactor(const rdma::EngineOptions& options)
    : lock_(std::make_shared<BiasedLock>(options.threading == rdma::Threading::shared ||
                                         options.standby == Standby::always)),
      has_standby_(options.standby != Standby::off),
      coalesces_(options.coalesce && has_standby_),
      descriptors_{epoll_.get(), signal_.get()},
      standby_(*this, options.standby) {
  epoll_.add(alarm_.get(), EPOLLIN, &alarm_);
  // Registering takes tens of milliseconds once the process has a second thread.
  has_barrier(Reach::host);
  standby_.start();
}

bool Reactor::turn() noexcept {
  now_ = rough_nanoseconds();
  bool worked = false;
  bool streaming = false;
  const Source* interactive = nullptr;
  active_.for_each([&](Source& source) {
    source.active_at_ = now_;
    if (now_ < source.streams_until_) {
      streaming = true;
    } else if (source.uses_ >= uses_to_be_interactive) {
      interactive = &source;
    }
    if (source.poll()) {
      worked = true;
      ++source.uses_;
    }
  });
  interactive_ = interactive;
  const bool several_have_input = now_ - last_change_of_input_ < sweep_interval;
  const std::uint64_t interval =
      worked && streaming && interactive == nullptr ? check_interval_for_streams : check_interval;
  if (active_.empty() || several_have_input || now_ - last_check_ >= interval) [[unlikely]] {
    worked = check_descriptors() || worked;
  }
  return worked;
}

bool Reactor::check_descriptors() noexcept {
  last_check_ = now_;
  const int count = epoll_wait(epoll_.get(), ready_.data(), static_cast<int>(ready_.size()), 0);
  ready_count_ = static_cast<std::size_t>(std::max(count, 0));
  for (const epoll_event& event : std::span(ready_).first(ready_count_)) {
    if (event.data.ptr == &alarm_) {
      timers_.fire(Clock::now());
      alarm_.set(alarm_time_ = timers_.earliest());
    } else if (event.data.ptr != nullptr) {
      static_cast<Source*>(event.data.ptr)->on_ready(event.events);
    }
  }
  ready_count_ = 0;
  if (now_ - last_sweep_ >= sweep_interval) park_idle();
  return count > 0;
}

void Reactor::park_idle() noexcept {
  last_sweep_ = now_;
  active_.for_each([](Source& source) {
    if (std::exchange(source.uses_at_sweep_, source.uses_) == source.uses_ && source.park()) source.unlink();
  });
}

bool Reactor::park_all() noexcept {
  active_.for_each([](Source& source) {
    if (source.park()) source.unlink();
  });
  return active_.empty();
}

bool Reactor::note_input(const Source& source) noexcept {
  if (last_input_ != &source && last_input_ != nullptr) last_change_of_input_ = now_;
  last_input_ = &source;
  sole_input_ = now_ - last_change_of_input_ < sweep_interval ? nullptr : &source;
  return sole_input_ != nullptr;
}

void Reactor::set_timer(Timer& timer, Clock::duration delay) noexcept {
  const Clock::time_point when = Clock::now() + delay;
  timers_.set(timer, when);
  if (!alarm_time_ || when < *alarm_time_) alarm_.set(alarm_time_ = when);
}

void Reactor::set_standby_asleep(bool asleep) noexcept {
  standby_asleep_ = asleep;
  last_check_ = 0;
}

void Reactor::report(PendingEvent& pending_event, device::Event event) noexcept {
  pending_event.event = std::move(event);
  pending_events_.push_back(pending_event);
  if (event_bell_) event_bell_->raise();
  tell_application();
}

void Reactor::wake_application() noexcept {
  if (!std::exchange(signalled_, true)) signal_.raise();
}

void Reactor::discard(const Source& source) noexcept {
  kept_.remove_if([&](const auto& kept) { return kept.get() == &source; });
}

std::optional<device::Event> Reactor::poll() {
  const BiasedLock::Guard guard(*lock_);
  if (pending_events_.empty()) progress();
  std::optional<device::Event> event;
  if (!pending_events_.empty()) event = std::move(pending_events_.pop_front().event);
  if (event_bell_ && pending_events_.empty()) event_bell_->clear();
  return event;
}

int Reactor::event_descriptor() {
  const BiasedLock::Guard guard(*lock_);
  if (!event_bell_) event_bell_.emplace();
  if (!pending_events_.empty()) event_bell_->raise();
  return event_bell_->get();
}

void Reactor::flush() noexcept {
  const BiasedLock::Guard guard(*lock_);
  active_.for_each([](Source& source) { source.flush(); });
}

bool Reactor::arm(bool sleeping) noexcept {
  const BiasedLock::Guard guard(*lock_);
  if (std::exchange(news_, false) || !park_all() || news_) return false;
  ++armed_;
  if (sleeping) standby_.application_sleeps();
  return true;
}

void Reactor::disarm() noexcept {
  const BiasedLock::Guard guard(*lock_);
  // With several threads asleep, the signal stays up until the last has woken.
  if (--armed_ == 0 && std::exchange(signalled_, false)) signal_.clear();
  last_check_ = 0;
  standby_.application_wakes();
}

}  // namespace yonder::soft
