#include "base/errors.hpp"
#include "connection/loop/context_state.hpp"
#include "yonder/detail/loop.hpp"

namespace yonder::detail {

class WorkState final : public OperationState, private Dependent {
 public:
  WorkState(ContextState& context, std::unique_ptr<Work> work) noexcept
      : OperationState(&context), work_(std::move(work)) {
    work_->state_ = this;
  }

  void conclude() noexcept {
    Dependent::unlink();
    finish();
  }
  [[nodiscard]] bool has_deadline() const noexcept { return timeout_.has_value(); }
  void interrupt(Interruption why) noexcept override { stop(error_for(why)); }

 private:
  void begin() noexcept override {
    context_->add_dependent(*this);
    try {
      work_->begin();
    } catch (...) {
      stop(current_error());
    }
  }
  void on_context_end() noexcept override { stop(ContextState::ended_error()); }
  void stop(const Error& why) noexcept {
    set_error(why.with(work_->interrupt()));
    conclude();
  }
  [[nodiscard]] std::string describe() const override { return work_->describe(); }

  std::unique_ptr<Work> work_;
};

namespace {

class Soon final : public Runnable {
 public:
  Soon(ContextState& context, Function<> function) noexcept : context_(context), function_(std::move(function)) {}

  void run() noexcept override {
    try {
      function_();
    } catch (...) {
      context_.handle_exception();
    }
    discard();
  }
  void discard() noexcept override { delete this; }

 private:
  ContextState& context_;
  Function<> function_;
};

}  // namespace

bool Work::has_deadline() const noexcept { return state_->has_deadline(); }

void Work::succeed(void* value) noexcept {
  state_->value = value;
  state_->conclude();
}

void Work::fail(const Error& error) noexcept {
  state_->set_error(error);
  state_->conclude();
}

Loop::Loop(Context& context) noexcept : context_(&context), state_(context.state_) { state_->retain(); }
Loop::Loop(const Loop& other) noexcept : context_(other.context_), state_(other.state_) { state_->retain(); }
Loop::~Loop() { state_->release(); }

Context& Loop::context() const {
  if (state_->ended()) throw ContextState::ended_error();
  return *context_;
}

void Loop::soon(Function<> function) const {
  if (!state_->ended()) state_->schedule(*new Soon(*state_, std::move(function)));
}

Pending* Loop::pending_for(std::unique_ptr<Work> work) const { return new WorkState(*state_, std::move(work)); }

}  // namespace yonder::detail
