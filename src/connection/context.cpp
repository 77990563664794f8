#include "base/errors.hpp"
#include "connection/setup/dial.hpp"
#include "connection/setup/listener_state.hpp"

namespace yonder {
namespace {

using detail::ContextState;

class Sleep final : public detail::OperationState, private detail::Dependent {
 public:
  Sleep(ContextState& context, std::chrono::nanoseconds duration) noexcept
      : OperationState(&context), duration_(duration) {}

  void interrupt(detail::Interruption why) noexcept override { wake(error_for(why)); }

 private:
  void begin() noexcept override {
    context_->add_dependent(*this);
    context_->set_timer(alarm_,
                        Clock::now() + std::min<std::chrono::nanoseconds>(duration_, std::chrono::years(100)));
  }
  void on_alarm() noexcept { wake({}); }
  void on_context_end() noexcept override { wake(ContextState::ended_error()); }
  void wake(const std::optional<Error>& failure) noexcept {
    alarm_.cancel();
    Dependent::unlink();
    failure ? fail(*failure) : finish();
  }
  [[nodiscard]] std::string describe() const override { return "sleep"; }

  std::chrono::nanoseconds duration_;
  Timer alarm_ = Timer::calling<&Sleep::on_alarm>(this);
};

/// Owns a spawned task. The loop runs it once to start the task, and once more to delete it.
class Spawned final : public detail::Runnable, public detail::Dependent {
 public:
  Spawned(ContextState& context, Task<> task) : outer_(supervise(context, std::move(task))) {}

  void run() noexcept override {
    if (std::exchange(started_, true)) return on_context_end();
    [[maybe_unused]] const bool ended = outer_.operator co_await().await_ready();
  }
  void discard() noexcept override { on_context_end(); }
  void on_context_end() noexcept override {
    Dependent::unlink();
    delete this;
  }

 private:
  Task<> supervise(ContextState& context, Task<> task) {
    try {
      Task<> own = std::move(task);
      co_await own;
    } catch (...) {
      context.handle_exception();
    }
    context.schedule(*this);
  }

  Task<> outer_;
  bool started_ = false;
};

}  // namespace

Context::Context(const ContextOptions& options) : Context(Domain::process_default(), options) {}

Context::Context(const Domain& domain, const ContextOptions& options) : state_(new ContextState(domain, options)) {
  state_->handle = this;
}

Context* Context::current() noexcept {
  const ContextState* running = ContextState::running();
  return running == nullptr ? nullptr : running->handle;
}

Context::~Context() {
  if (state_->origin.inherited()) {
    leave_alone(state_);
    return;
  }
  state_->end();
  state_->release();
}

void Context::drive(std::coroutine_handle<> task) {
  const ContextState::Running running(*state_);
  if (task) task.resume();
  state_->run_until([&] { return (task && task.done()) || state_->stop_requested(); });
  if (task && task.done()) return;
  state_->clear_stop();
  if (task) throw Error(Errc::cancelled, "the context was stopped");
}

void Context::run() { drive({}); }
bool Context::poll() { return state_->poll(); }
int Context::descriptor() { return state_->descriptor(); }
void Context::stop() noexcept { state_->stop(); }

void Context::post(detail::Function<> function) {
  if (function) state_->post(std::move(function));
}

void Context::spawn(Task<> task) {
  state_->check_thread();
  auto* spawned = new Spawned(*state_, std::move(task));
  state_->add_dependent(*spawned);
  state_->schedule(*spawned);
}

void Context::on_exception(detail::Function<std::exception_ptr> handler) {
  state_->exception_handler = std::make_shared<detail::Function<std::exception_ptr>>(std::move(handler));
}

Operation<> Context::sleep(std::chrono::nanoseconds duration) {
  state_->check_thread();
  return detail::make_operation<void, Sleep>(*state_, duration);
}

Listener Context::listen(std::string_view address, const ListenOptions& options) {
  state_->check_thread();
  const Address parsed = Address::parse(address);
  const auto state = make_owned_here<detail::ListenerState>(*state_, options);
  try {
    state->listen(parsed);
  } catch (const Error& error) {
    throw error.prefixed("cannot listen on " + parsed.to_string());
  }
  return detail::Internals::wrap<Listener>(state);
}

Operation<Connection> Context::connect(std::string_view address, const ConnectionOptions& options) {
  state_->check_thread();
  return detail::dial(*state_, address, options);
}

Operation<Connection> Context::accept(ConnectRequest request, std::span<const std::byte> private_data) {
  state_->check_thread();
  return detail::accept_request(*state_, std::move(request), private_data);
}

const Domain& Context::domain() const noexcept { return state_->domain(); }

}  // namespace yonder
