#include "base/errors.hpp"
#include "manager/blocking_wait.hpp"
#include "manager/manager_state.hpp"

namespace yonder {
namespace detail {

/// What an awaiting coroutine shares with its job.
class JobWait {
 public:
  /// A context has no better way to be woken from another thread, that also survives the coroutine's and its own
  /// end.
  using Sleeper = decltype(std::declval<Operation<>>().as_result());

  std::unique_ptr<Job> job;
  bool throws = false;
  std::stop_source cancel;
  std::optional<StopRelay> relay;
  std::stop_source done;  ///< Its request publishes the completion.
  std::optional<Sleeper> sleeper;
  /// Outside a context: the coroutine, until it is resumed or destroyed. Sequentially consistent.
  std::atomic<void*> waiter = nullptr;
  Completion completion;
};

}  // namespace detail

namespace {

Completion value_or_throw(Completion completion) {
  if (!completion.status) throw Error(completion.status.error());
  return completion;
}

}  // namespace

std::string_view to_string(CallKind kind) noexcept {
  constexpr std::array<std::string_view, 10> names{"connect", "accept",    "send",         "receive", "write",
                                                   "read",    "fetch_add", "compare_swap", "grant",   "close"};
  const auto index = static_cast<std::size_t>(kind);
  return index < names.size() ? names[index] : "unknown";
}

Call::Call(std::unique_ptr<detail::Job> job) noexcept : job_(std::move(job)) {}
Call::Call(Call&&) noexcept = default;
Call& Call::operator=(Call&&) noexcept = default;
Call::~Call() = default;

std::unique_ptr<detail::Job> Call::take() {
  if (!job_) throw Error(Errc::invalid_state, "this call has been used already");
  return std::move(job_);
}

void Call::set_timeout(std::chrono::duration<double> timeout) {
  std::unique_ptr<detail::Job> job = take();
  const auto limit = std::chrono::ceil<Clock::duration>(
      std::clamp<std::chrono::duration<double>>(timeout, {}, std::chrono::years(100)));
  job->timeout = std::min(limit, job->timeout.value_or(limit));
  job_ = std::move(job);
}

Call Call::until(std::stop_token token) && {
  std::unique_ptr<detail::Job> job = take();
  job->stop_token = std::move(token);
  return Call(std::move(job));
}

Completion Call::wait() { return value_or_throw(result()); }

Completion Call::result() {
  if (job_ && job_->manager->on_own_loop()) {
    Completion refused = std::move(take()->completion);
    refused.bytes = 0;
    refused.status = tl::unexpected(
        Error(Errc::invalid_state, "cannot block on one of the manager's event loops; use then, or set workers"));
    return refused;
  }
  const auto wait = std::make_shared<detail::BlockingWait>();
  detail::Function<Completion> deliver = [wait](Completion completion) { wait->deliver(std::move(completion)); };
  std::unique_ptr<detail::Job> job = take();
  const std::chrono::microseconds spin = job->manager->config.context.spin;
  detail::Job::start(std::move(job), std::move(deliver), detail::Job::Delivery::at_once);
  return wait->take(spin);
}

std::future<Completion> Call::future() {
  std::promise<Completion> promise;
  std::future<Completion> future = promise.get_future();
  detail::Function<Completion> fulfil = [promise = std::move(promise)](Completion completion) mutable {
    promise.set_value(std::move(completion));
  };
  detail::Job::start(take(), std::move(fulfil), detail::Job::Delivery::at_once);
  return future;
}

void Call::then(detail::Function<Completion> callback) {
  detail::Job::start(take(), std::move(callback), detail::Job::Delivery::callback);
}

Call::Awaiter::Awaiter(Call& call, bool throws) : wait_(std::make_shared<detail::JobWait>()) {
  wait_->job = call.take();
  wait_->throws = throws;
}

Call::Awaiter::~Awaiter() {
  if (!wait_) return;
  wait_->waiter = nullptr;
  wait_->sleeper.reset();
  wait_->cancel.request_stop();
}

void Call::Awaiter::await_suspend(std::coroutine_handle<> waiter) {
  using detail::Job;
  detail::JobWait& wait = *wait_;
  wait.relay.emplace(std::exchange(wait.job->stop_token, wait.cancel.get_token()), wait.cancel);
  detail::Function<Completion> wake = [shared = wait_](Completion completion) {
    shared->completion = std::move(completion);
    shared->done.request_stop();
    if (void* frame = shared->waiter.exchange(nullptr)) std::coroutine_handle<>::from_address(frame).resume();
  };
  // A manager's own context could end before the coroutine had its answer.
  Context* context = detail::ManagerLoop::current() == nullptr ? Context::current() : nullptr;
  if (context == nullptr) {
    wait.waiter = waiter.address();
    return Job::start(std::move(wait.job), std::move(wake), Job::Delivery::callback);
  }
  auto& sleeper = wait.sleeper.emplace(
      context->sleep(std::chrono::nanoseconds::max()).until(wait.done.get_token()).as_result());
  if (sleeper.await_ready()) throw Error(Errc::cancelled, "the context was destroyed");
  sleeper.await_suspend(waiter);
  Job::start(std::move(wait.job), std::move(wake), Job::Delivery::at_once);
}

Completion Call::Awaiter::await_resume() {
  return wait_->throws ? value_or_throw(std::move(wait_->completion)) : std::move(wait_->completion);
}

}  // namespace yonder
