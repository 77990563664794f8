#include "yonder/event.hpp"

#include "connection/loop/waiter.hpp"

namespace yonder {

struct detail::EventState {
  /// Under the lock.
  void wake_waiters() noexcept {
    while ((set || destroyed) && !waiters.empty())
      waiters.front().wake(set ? std::nullopt : std::optional(Error(Errc::cancelled, "the event was destroyed")));
  }

  std::mutex mutex;
  Waiters waiters;
  bool set = false;
  bool destroyed = false;
};

namespace {

class EventWait final : public detail::Waiter {
 public:
  EventWait(Context* context, std::shared_ptr<detail::EventState> event)
      : Waiter(context, event->mutex), event_(std::move(event)) {}

 private:
  void enlist() noexcept override {
    event_->waiters.push_back(*this);
    event_->wake_waiters();
  }
  [[nodiscard]] std::string describe() const override { return "wait for an event"; }

  std::shared_ptr<detail::EventState> event_;
};

}  // namespace

Event::Event() : state_(std::make_shared<detail::EventState>()) {}

Event::~Event() {
  const std::lock_guard lock(state_->mutex);
  state_->destroyed = true;
  state_->wake_waiters();
}

void Event::set() noexcept {
  const std::lock_guard lock(state_->mutex);
  state_->set = true;
  state_->wake_waiters();
}

void Event::reset() noexcept {
  const std::lock_guard lock(state_->mutex);
  state_->set = false;
}

bool Event::is_set() const noexcept {
  const std::lock_guard lock(state_->mutex);
  return state_->set;
}

Operation<> Event::wait() const { return detail::make_operation<void, EventWait>(nullptr, state_); }
Operation<> Event::wait(Context& context) const {
  return detail::make_operation<void, EventWait>(&context, state_);
}

}  // namespace yonder
