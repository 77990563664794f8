#include "connection/loop/context_state.hpp"

#include <sys/epoll.h>

#include "base/errors.hpp"
#include "base/log.hpp"
#include "rdma/private_calls.hpp"

namespace yonder::detail {
namespace {

thread_local ContextState* running_context = nullptr;

}  // namespace

ContextState::ContextState(Domain shared_domain, const ContextOptions& options)
    : standby(options.standby),
      domain_(std::make_unique<Domain>(std::move(shared_domain))),
      dispatcher_(std::make_unique<Dispatcher>(options.standby)) {
  spinner_.set_limit(options.spin);
  Internals::state(*domain_)->add(*this);
}

void ContextState::discard_ready() noexcept {
  while (!ready_.empty()) ready_.pop_front().discard();
}

void ContextState::end() noexcept {
  Internals::state(*domain_)->remove(*this);
  while (stopping_.load() > 0) std::this_thread::yield();
  // Tasks go first, while their connections can still close in order.
  do {
    while (!dependents_.empty()) dependents_.front().on_context_end();
  } while (!take_posted().empty());
  dispatcher_->engine.flush();
  dispatcher_->finish_closes();
  ended_ = true;
  dispatcher_->end_all();
  discard_ready();
  transfers.close();
  receives.close();
  exception_handler.reset();
  outer_.reset();
  dispatcher_.reset();
  domain_.reset();
}

ContextState* ContextState::running() noexcept { return running_context; }

Error ContextState::wrong_thread_error() noexcept {
  return {Errc::invalid_state,
          "called from the wrong thread: another one is running this context, which its connections, listeners and "
          "operations belong to; use Context::post, or a ConnectionManager"};
}

void ContextState::refuse_thread() { throw wrong_thread_error(); }

ContextState::Running::Running(ContextState& context) : context_(context), outer_(running_context) {
  const void* const self = __builtin_thread_pointer();
  if (const void* runner = nullptr;
      !context.runner_.compare_exchange_strong(runner, self, std::memory_order_relaxed)) {
    if (runner != self) refuse_thread();
    throw Error(Errc::invalid_state, "the context is running already; use co_await or spawn");
  }
  running_context = &context;
  Leases::current = &context.leases;
  context.leases.set_open(true);
  context.thread.store(std::this_thread::get_id(), std::memory_order_relaxed);
  if (context.outer_) context.dispatcher_->engine.disarm();
  if (context.outer_ || rough_nanoseconds() - context.events_checked_at_ >= event_interval)
    context.events_due_ = true;
}

ContextState::Running::~Running() {
  rdma::Engine& engine = context_.dispatcher_->engine;
  engine.flush();
  context_.holds_back = false;
  context_.leases.set_open(false);
  Leases::current = outer_ == nullptr ? nullptr : &outer_->leases;
  running_context = outer_;
  context_.runner_.store(nullptr, std::memory_order_relaxed);
  if (!context_.outer_) return;
  const std::optional<Clock::time_point> earliest = context_.timers_.earliest();
  if (std::exchange(context_.outer_->alarm_time, earliest) != earliest) context_.outer_->alarm.set(earliest);
  if (!std::exchange(context_.polled_empty_, false) || !engine.arm()) engine.wake();
}

void ContextState::run_ready() noexcept {
  due_.splice(ready_);
  do {
    renew_budget();
    due_.pop_front().run();
  } while (!due_.empty());
}

bool ContextState::check_events() noexcept {
  events_due_ = false;
  events_checked_at_ = rough_nanoseconds();
  renew_budget();
  leases.drop_unused();
  bool worked = has_posted_.load(std::memory_order_relaxed) && run_posted();
  if (dispatcher_->poll_events()) worked = events_due_ = true;
  if (const auto earliest = timers_.earliest(); earliest && *earliest <= Clock::now()) {
    // An operation whose completion is queued has met its deadline.
    worked = dispatcher_->poll_all_completions() || worked;
    worked = timers_.fire(Clock::now()) || worked;
  }
  return engine_was_active() || worked;
}

/// Serving a peer's reads and writes gives no completions, but is a reason to stay awake.
bool ContextState::engine_was_active() noexcept {
  const std::uint64_t activity = dispatcher_->engine.activity();
  return std::exchange(activity_, activity) != activity;
}

std::vector<Function<>> ContextState::take_posted() noexcept {
  const std::lock_guard lock(posted_mutex_);
  has_posted_.store(false, std::memory_order_relaxed);
  return std::exchange(posted_, {});
}

bool ContextState::run_posted() noexcept {
  const std::vector<Function<>> posted = take_posted();
  std::unique_lock lock(posted_mutex_);
  while (!stopped_.empty()) {
    OperationState& operation = stopped_.pop_front();
    lock.unlock();
    operation.interrupt(Interruption::stop);
    lock.lock();
  }
  lock.unlock();
  for (const Function<>& function : posted) {
    try {
      function();
    } catch (...) {
      handle_exception();
    }
  }
  return true;
}

void ContextState::idle(std::uint64_t now, bool checked_events) noexcept {
  if (spinner_.should_sleep(now)) {
    !checked_events && (check_events() || !ready_.empty()) ? spinner_.on_work() : sleep();
  } else if (spinner_.should_yield(now)) {
    std::this_thread::yield();
    spinner_.on_yield(now, rough_nanoseconds(),
                      rdma::polls_sockets(dispatcher_->engine) ? Spinner::Polls::sockets : Spinner::Polls::memory);
  }
}

void ContextState::sleep() noexcept {
  const std::optional<Clock::time_point> earliest = timers_.earliest();
  const std::uint64_t before = rough_nanoseconds();
  dispatcher_->engine.wait(earliest ? std::optional(*earliest - Clock::now()) : std::nullopt);
  // Completions are the likeliest cause, so they come first. Events are checked soon, or before the next sleep.
  events_checked_at_ = rough_nanoseconds();
  events_due_ = false;
  spinner_.on_wake(events_checked_at_ - before);
  if (engine_was_active()) spinner_.on_work();
}

bool ContextState::poll() {
  const Running running(*this);
  const bool worked = turn();
  polled_empty_ = outer_ && !worked && !events_due_ && ready_.empty();
  return worked;
}

int ContextState::descriptor() {
  if (!outer_) {
    auto outer = std::make_unique<OuterLoop>();
    outer->epoll.add(dispatcher_->engine.descriptor(), EPOLLIN);
    outer->epoll.add(outer->alarm.get(), EPOLLIN);
    outer_ = std::move(outer);
    wake();
  }
  return outer_->epoll.get();
}

void ContextState::post(Function<> function) {
  const std::lock_guard lock(posted_mutex_);
  posted_.push_back(std::move(function));
  if (!has_posted_.exchange(true, std::memory_order_relaxed)) wake();
}

void ContextState::stop() noexcept {
  stopping_.fetch_add(1);
  stop_.store(true, std::memory_order_release);
  wake();
  stopping_.fetch_sub(1);
}

void ContextState::report_stop(OperationState& operation) noexcept {
  const std::lock_guard lock(posted_mutex_);
  stopped_.push_back(operation);
  if (!has_posted_.exchange(true, std::memory_order_relaxed)) wake();
}

void ContextState::forget_stop(OperationState& operation) noexcept {
  const std::lock_guard lock(posted_mutex_);
  operation.Hook<Stopped>::unlink();
}

void ContextState::handle_exception() noexcept {
  const auto handler = exception_handler;  // It may replace itself.
  if (!handler || !*handler) return log_exception();
  try {
    (*handler)(std::current_exception());
  } catch (...) {
    log_exception();
  }
}

void ContextState::log_exception() noexcept {
  log::write(log::Area::connection, log::Level::error, "a task or callback failed: {}", current_error().what());
}

}  // namespace yonder::detail
