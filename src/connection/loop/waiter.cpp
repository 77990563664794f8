#include "connection/loop/waiter.hpp"

namespace yonder::detail {
namespace {

ContextState* checked_state(Context* context) {
  if (context == nullptr) return nullptr;
  Internals::state(*context)->check_thread();
  return Internals::state(*context);
}

}  // namespace

Waiter::Waiter(Context* context, std::mutex& mutex) : OperationState(checked_state(context)), mutex_(mutex) {}

void Waiter::begin() noexcept {
  const std::lock_guard lock(mutex_);
  enlist();
  starting_ = false;
  if (!Hook<Waiter>::linked()) return conclude();
  if (context_ != nullptr) return context_->add_dependent(*this);
  wake(Error(Errc::invalid_state, "no context is running on this thread; pass the one to wait in"));
}

void Waiter::wake(const std::optional<Error>& failure) noexcept {
  Hook<Waiter>::unlink();
  failure_ = failure;
  if (starting_) return;
  if (context_ == ContextState::running()) return conclude();
  // The context cannot end meanwhile, since it would end this waiter first.
  mailed_ = true;
  context_->report_stop(*this);
}

/// Another thread's wake-up comes this way too, as a stop.
void Waiter::interrupt(Interruption why) noexcept {
  if (withdraw()) failure_ = error_for(why);
  conclude();
  if (why == Interruption::abandoned) on_unclaimed();
}

void Waiter::collect_end() noexcept {
  if (!Dependent::linked()) return;
  if (!withdraw()) return conclude();
  failure_ = error_for(Interruption::abandoned);  // No thread may wake it from now on.
}

void Waiter::on_context_end() noexcept {
  withdraw();
  failure_ = ContextState::ended_error();
  conclude();
  on_unclaimed();
}

bool Waiter::withdraw() noexcept {
  const std::lock_guard lock(mutex_);
  const bool waiting = Hook<Waiter>::linked();
  Hook<Waiter>::unlink();
  return waiting;
}

void Waiter::conclude() noexcept {
  Dependent::unlink();
  if (mailed_) context_->forget_stop(*this);
  failure_ ? fail(*failure_) : finish();
}

}  // namespace yonder::detail
