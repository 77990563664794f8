#include "connection/loop/operation_state.hpp"

#include "base/errors.hpp"
#include "connection/loop/context_state.hpp"

namespace yonder::detail {
namespace {

OperationState& state_of(Pending* pending) noexcept { return *static_cast<OperationState*>(pending); }

}  // namespace

OperationState::OperationState(ContextState* context) noexcept
    : Pending{.start = start_in_full, .release = release_in_full}, context_(context) {
  if (context != nullptr) context->retain();
}

OperationState::~OperationState() {
  if (context_ != nullptr) context_->release();
}

bool OperationState::launch() noexcept {
  phase_ = Phase::running;
  if (context_ == nullptr || context_->ended() || error != nullptr || stop_token_.stop_requested()) [[unlikely]] {
    start_rarely();
  } else {
    begin();
  }
  if (ended()) return true;
  if (bounded_) arm_bounds();
  return false;
}

void OperationState::start_rarely() noexcept {
  if (context_ == nullptr && (context_ = ContextState::running()) != nullptr) context_->retain();
  if (context_ != nullptr && context_->ended()) set_error(ContextState::ended_error());
  if (stop_token_.stop_requested()) set_error(error_for(Interruption::stop));
  error != nullptr ? finish() : begin();
}

void OperationState::set_timeout(std::chrono::nanoseconds timeout) noexcept {
  timeout_ = std::min(timeout, timeout_.value_or(timeout));
  bounded_ = true;
}

void OperationState::set_stop_token(std::stop_token token) noexcept {
  stop_token_ = std::move(token);
  bounded_ = true;
  start = start_in_full;
}

void OperationState::arm_bounds() noexcept {
  if (timeout_) context_->set_timer(timer_, Clock::now() + *timeout_);
  if (stop_token_.stop_possible()) on_stop_.emplace(stop_token_, OnStop{this});
}

void OperationState::OnStop::operator()() const noexcept { operation->context_->report_stop(*operation); }

void OperationState::drop_bounds() noexcept {
  bounded_ = false;
  timer_.cancel();
  timeout_.reset();
  stop_token_ = {};
  if (!on_stop_) return;
  on_stop_.reset();  // Waits for a callback that runs on another thread.
  context_->forget_stop(*this);
}

Error OperationState::error_for(Interruption why) const noexcept {
  try {
    if (why != Interruption::deadline) return make_error(Errc::cancelled, "{}: cancelled", describe());
    const std::chrono::duration<double, std::milli> limit = timeout_.value_or(std::chrono::nanoseconds());
    return make_error(Errc::timed_out,
                      "{}: timed out after {:g} ms; the peer may be stopped or busy, or the deadline too short",
                      describe(), limit.count());
  } catch (const std::bad_alloc&) {
    return {why == Interruption::deadline ? Errc::timed_out : Errc::cancelled, {}};
  }
}

void OperationState::schedule() noexcept { context_->schedule(*this); }

void OperationState::resume_later(std::coroutine_handle<> waiter) noexcept {
  waiter_ = waiter;
  told_ = Told::coroutine;
  release = release_in_full;
  if (ended()) schedule();
  context_->wake_outer_loop();
}

inline void OperationState::block() noexcept {
  if (start == start_in_full || context_->is_running() || !start(this) || context_->holds_back) block_in_loop();
}

void OperationState::block_in_loop() noexcept {
  const ContextState* own = context_ != nullptr ? context_ : ContextState::running();
  if (own != nullptr && own->is_running()) {
    if (own->runs_elsewhere()) return fail(ContextState::wrong_thread_error());
    return fail(
        {Errc::invalid_state, "cannot block inside a coroutine or callback of the context; use co_await or then"});
  }
  if (context_ == nullptr || context_->ended()) {
    if (phase_ == Phase::fresh) launch();
    return;
  }
  std::optional<ContextState::Running> running;
  try {
    running.emplace(*context_);
  } catch (const Error& raced) {
    return fail(raced);
  }
  if (phase_ == Phase::fresh) launch();
  if (!ended()) {
    context_->run_until([&] { return ended(); });
  } else if (!context_->spend()) {
    context_->turn();
    context_->renew_budget();
  }
}

void OperationState::detach(CallbackRunner runner) noexcept {
  runner_ = runner;
  start(this);
  told_ = Told::callback;
  if (context_ == nullptr) return detach_without_context();
  if (context_->ended()) return discard();
  if (ended()) schedule();
  context_->wake_outer_loop();
}

/// It has ended by now. With no context on this thread either, there is only this call to run the callback.
void OperationState::detach_without_context() noexcept {
  constexpr auto drop = [](OperationState* state) { state->discard(); };
  DomainState* owner = domain();
  try {
    Function<> deliver([state = std::unique_ptr<OperationState, decltype(drop)>(this)]() mutable {
      state->told_ = Told::abandoned;
      state->runner_(state->callback_storage(), state.get());
    });
    if (owner == nullptr || !owner->post_here(deliver)) deliver();
  } catch (...) {
    ContextState::log_exception();
  }
}

void OperationState::let_go() noexcept {
  if (context_ != nullptr && context_->origin.inherited()) [[unlikely]]
    return leave_alone(this);
  if (phase_ == Phase::running) [[unlikely]] {
    told_ = Told::abandoned;
    return interrupt(Interruption::abandoned);
  }
  if (Runnable::linked()) {
    Runnable::unlink();
    on_unclaimed();
  }
  dispose();
}

void OperationState::run() noexcept { context_->samplers.callbacks.due() ? tell_timed() : tell(); }

void OperationState::tell_timed() noexcept {
  Count uncounted;
  context_->samplers.callbacks.time(uncounted, [&] { tell(); });
}

void OperationState::tell() noexcept {
  try {
    if (told_ == Told::coroutine) {
      const Release quick_release = std::exchange(quick_release_, release_in_full);
      if (error == nullptr) release = quick_release;
      return waiter_.resume();
    }
  } catch (...) {
    // Only a foreign coroutine type lets an exception out, and this state may be gone with its frame.
    return ContextState::running()->handle_exception();
  }
  try {
    if (told_ == Told::callback) runner_(callback_storage(), this);
  } catch (...) {
    context_->handle_exception();
  }
  dispose();
}

void OperationState::discard() noexcept {
  on_unclaimed();
  if (told_ == Told::coroutine) return;  // The coroutine's frame has the handle.
  if (told_ == Told::callback) runner_(callback_storage(), nullptr);
  dispose();
}

void set_timeout(Pending* pending, std::chrono::nanoseconds timeout) noexcept {
  state_of(pending).set_timeout(timeout);
}
void set_stop_token(Pending* pending, std::stop_token token) noexcept {
  state_of(pending).set_stop_token(std::move(token));
}
bool OperationState::start_in_full(Pending* pending) noexcept {
  OperationState& state = state_of(pending);
  return state.launch() && (state.context() == nullptr || state.context()->spend() || state.context()->ended());
}
void OperationState::release_in_full(Pending* pending) noexcept { state_of(pending).let_go(); }
void resume_later(Pending* pending, std::coroutine_handle<> waiter) noexcept {
  state_of(pending).resume_later(waiter);
}
void resume_if_ended(Pending* pending) noexcept {
  OperationState& state = state_of(pending);
  state.collect_end();
  if (!state.Runnable::linked()) return;
  state.Runnable::unlink();
  state.tell();
}
void block(Pending* pending) noexcept { state_of(pending).block(); }
void* callback_storage(Pending* pending) noexcept { return state_of(pending).callback_storage(); }
void detach(Pending* pending, CallbackRunner runner) noexcept { state_of(pending).detach(runner); }

void throw_used_up() { throw Error(Errc::invalid_state, "this operation, task or batch has been used already"); }

}  // namespace yonder::detail
