#include "soft/progress/reactor.hpp"

namespace yonder::soft {
namespace {

/// Times are rough nanoseconds. While some source is polled, the others are looked at this often, so that one
/// system call serves many operations.
constexpr std::uint64_t check_interval = 40'000;
/// A stream leaves nothing else in the caches, which makes that call dearer.
constexpr std::uint64_t check_interval_for_streams = 200'000;
/// A source that was idle for this long is parked, so that idle connections cost nothing.
constexpr std::uint64_t sweep_interval = 1'000'000;
/// A source counts as interactive after more uses than a keepalive takes, with no long pause in between.
constexpr std::uint64_t uses_to_be_interactive = 12;
constexpr std::uint64_t long_pause = 50'000'000;
/// Enough for a context to handle what woke it and to sleep again.
constexpr unsigned quiet_turns_after_sleep = 5;
constexpr std::uint64_t longest_quiet = 200'000;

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
  if (rough_nanoseconds() - active_at_ >= long_pause) {
    uses_ = 1;
    uses_at_sweep_ = 0;
  }
  // Whoever sleeps on the descriptors does not know that this source now needs polling.
  if (std::exchange(reactor_.standby_asleep_, false)) {
    reactor_.standby_.note_use();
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
      standby_(*this, options.standby, options.coalesce) {
  epoll_.add(alarm_.get(), EPOLLIN, &alarm_);
  // Registering takes tens of milliseconds once the process has a second thread.
  has_barrier(Reach::host);
  standby_.start();
}

bool Reactor::turn() noexcept {
  now_ = rough_nanoseconds();
  if (quiet_turns_ > 0) [[unlikely]]
    quiet_turns_ = now_ - last_check_ < longest_quiet ? quiet_turns_ - 1 : 0;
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
  if ((active_.empty() || several_have_input || now_ - last_check_ >= interval) && quiet_turns_ == 0) [[unlikely]] {
    worked = check_descriptors() || worked;
  }
  return worked;
}

bool Reactor::check_descriptors() noexcept {
  const int count = epoll_wait(epoll_.get(), ready_.data(), static_cast<int>(ready_.size()), 0);
  handle_ready(count);
  if (now_ - last_sweep_ >= sweep_interval) park_idle();
  return count > 0;
}

void Reactor::handle_ready(int count) noexcept {
  last_check_ = now_;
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
  last_input_at_ = now_;
  sole_input_ = now_ - last_change_of_input_ < sweep_interval ? nullptr : &source;
  return sole_input_ != nullptr;
}

bool Reactor::polls_sockets() const noexcept {
  const BiasedLock::Guard guard(*lock_);
  return sole_input_ != nullptr ? sole_input_->linked() : now_ - last_input_at_ < long_pause;
}

void Reactor::set_timer(Timer& timer, Clock::duration delay) noexcept {
  const Clock::time_point when = Clock::now() + delay;
  timers_.set(timer, when);
  set_alarm_by(when);
}

/// The alarm is never moved later before it has fired, so a time-out that is not reached costs no system call.
void Reactor::set_alarm_by(Clock::time_point when) noexcept {
  if (!alarm_time_ || when < *alarm_time_) alarm_.set(alarm_time_ = when);
}

void Reactor::set_standby_asleep(bool asleep) noexcept {
  standby_asleep_ = asleep;
  quiet_turns_ = 0;
  last_check_ = 0;
}

void Reactor::report(PendingEvent& pending_event, device::Event event) noexcept {
  pending_event.event = std::move(event);
  pending_events_.push_back(pending_event);
  if (event_signal_) event_signal_->raise();
  notify_application();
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
  if (event_signal_ && pending_events_.empty()) event_signal_->clear();
  return event;
}

int Reactor::event_descriptor() {
  const BiasedLock::Guard guard(*lock_);
  if (!event_signal_) event_signal_.emplace();
  if (!pending_events_.empty()) event_signal_->raise();
  return event_signal_->get();
}

void Reactor::flush() noexcept {
  const BiasedLock::Guard guard(*lock_);
  active_.for_each([](Source& source) { source.flush(); });
}

bool Reactor::arm(bool sleeping) noexcept {
  const BiasedLock::Guard guard(*lock_);
  const auto has_work = [&] {
    return std::exchange(notified_, false) && (unpolled_ > 0 || !pending_events_.empty());
  };
  if (has_work() || !park_all() || has_work()) return false;
  ++armed_;
  if (sleeping) standby_.application_sleeps(now_);
  return true;
}

void Reactor::disarm() noexcept {
  const BiasedLock::Guard guard(*lock_);
  end_arming();
}

void Reactor::end_arming() noexcept {
  // With several threads asleep, the signal stays up until the last has woken.
  if (--armed_ == 0 && std::exchange(signalled_, false)) signal_.clear();
  last_check_ = quiet_turns_ = 0;
  standby_.application_wakes(now_ = rough_nanoseconds());
}

/// No other thread turns the reactor while its one application thread sleeps, so the events name live sources.
bool Reactor::sleep(std::optional<std::chrono::nanoseconds> timeout, int interrupt,
                    const std::atomic<bool>& interrupted) noexcept {
  if (lock_->is_shared()) return false;
  watches_interrupt_ = watches_interrupt_ || epoll_.try_add(interrupt, EPOLLIN | EPOLLET, nullptr);
  if (!watches_interrupt_) return false;
  if (!arm(true)) return true;
  // Until now, a turn of the standby thread could have taken the interrupt's edge.
  const bool blocks = !interrupted.load() && (!timeout || timeout->count() > 0);
  if (timeout && blocks) {
    const BiasedLock::Guard guard(*lock_);
    set_alarm_by(Clock::now() + std::min<std::chrono::nanoseconds>(*timeout, std::chrono::years(1)));
  }
  const int count = epoll_wait(epoll_.get(), ready_.data(), static_cast<int>(ready_.size()), blocks ? -1 : 0);

  const BiasedLock::Guard guard(*lock_);
  end_arming();
  if (blocks && count > 0 && std::cmp_less(count, ready_.size())) quiet_turns_ = quiet_turns_after_sleep;
  handle_ready(count);
  if (count > 0) activity_.store(activity() + 1, std::memory_order_relaxed);
  return true;
}

}  // namespace yonder::soft
