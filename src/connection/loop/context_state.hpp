#pragma once

#include "base/descriptor.hpp"
#include "base/spinner.hpp"
#include "connection/loop/dispatcher.hpp"
#include "connection/loop/operation_state.hpp"
#include "connection/loop/recycler.hpp"
#include "connection/memory/domain_state.hpp"
#include "connection/memory/leases.hpp"
#include "connection/statistics/sampler.hpp"

namespace yonder::detail {

/// What the context stops or destroys when it ends, besides its dispatcher's recipients.
class Dependent : public Hook<Dependent> {
 public:
  /// Must leave the list.
  virtual void on_context_end() noexcept = 0;

 protected:
  ~Dependent() = default;
};

/// The event loop. Handles and operations count references to it, so they stay safe after it has ended.
class ContextState final : public Mailbox {
 public:
  ContextState(Domain shared_domain, const ContextOptions& options);

  void retain() noexcept { ++references_; }
  void release() noexcept {
    if (--references_ == 0) delete this;
  }
  void end() noexcept;
  [[nodiscard]] bool ended() const noexcept { return ended_; }
  /// It has ended, and will not even discard what is scheduled.
  [[nodiscard]] bool is_gone() const noexcept { return !dispatcher_; }
  static Error ended_error() noexcept { return {Errc::cancelled, "the context was destroyed", Scope::connection}; }

  /// The application is inside the loop for as long as one of these lives.
  class Running {
   public:
    /// Throws `invalid_state` if it is already.
    explicit Running(ContextState& context);
    Running(const Running&) = delete;
    Running& operator=(const Running&) = delete;
    ~Running();

   private:
    ContextState& context_;
    ContextState* outer_;
  };
  static ContextState* running() noexcept;
  [[nodiscard]] bool is_running() const noexcept { return runner_.load(std::memory_order_relaxed) != nullptr; }
  /// Whether another thread is inside the loop, so that this one must not touch the context.
  [[nodiscard, gnu::always_inline]] bool runs_elsewhere() const noexcept {
    const void* runner = runner_.load(std::memory_order_relaxed);
    if (runner == __builtin_thread_pointer()) [[likely]]
      return false;
    return runner != nullptr;
  }
  static Error wrong_thread_error() noexcept;
  /// Throws that error if it does.
  [[gnu::always_inline]] void check_thread() const {
    if (runs_elsewhere()) [[unlikely]]
      refuse_thread();
  }

  /// Collects completions and frees their slots, and only then runs user code.
  bool turn() noexcept {
    bool worked = dispatcher_->poll_completions();
    if (events_due_ || has_posted_.load(std::memory_order_relaxed)) [[unlikely]]
      worked = check_events() || worked;
    if (!ready_.empty()) {
      run_ready();
      worked = true;
    }
    return worked;
  }

  template <class Done>
  void run_until(Done done) noexcept {
    spinner_.on_work();
    for (unsigned idle_turns = 0; !done();) {
      const bool checks_events = events_due_;
      const bool worked = turn();
      // The clock costs as much as a turn, so an idle loop looks at it only now and then.
      if (worked || ++idle_turns % 4 == 0 || events_due_ || !spinner_.pays()) pace(worked || done(), checks_events);
    }
  }
  /// Whether a wait may poll before it suspends. Not while that would keep another thread from this core.
  [[nodiscard]] bool spinning_pays() const noexcept { return spinner_.pays(); }
  bool poll();
  int descriptor();

  /// Each operation that ends at once, and each 2 KiB copied, takes one unit of a budget. Returns false once that
  /// is used up, and the coroutine has to let others run.
  bool spend(std::size_t copied = 0) noexcept {
    return (budget_ -= static_cast<std::int64_t>(copied >> 11) + 1) > 0;
  }
  void renew_budget() noexcept { budget_ = 256; }
  void spend_on_copy(std::size_t bytes) noexcept { budget_ -= static_cast<std::int64_t>(bytes >> 11); }

  [[nodiscard]] bool has_ready_work() const noexcept { return !ready_.empty() || !due_.empty(); }
  void schedule(Runnable& runnable) noexcept {
    ready_.push_back(runnable);
    wake_outer_loop();
  }
  /// Something has changed that the loop must look at, so an outer loop has to call it.
  void wake_outer_loop() noexcept {
    if (outer_ && !is_running()) [[unlikely]]
      wake();
  }
  /// Events are normally collected only every few microseconds.
  void expect_event() noexcept {
    events_due_ = true;
    wake_outer_loop();
  }
  void set_timer(Timer& timer, Clock::time_point when) noexcept {
    timers_.set(timer, when);
    wake_outer_loop();
  }
  void add_dependent(Dependent& dependent) noexcept { dependents_.push_back(dependent); }

  /// Any thread may call these four.
  void post(Function<> function) override;
  void stop() noexcept;
  void report_stop(OperationState& operation) noexcept;
  void forget_stop(OperationState& operation) noexcept;
  [[nodiscard]] bool stop_requested() const noexcept { return stop_.load(std::memory_order_relaxed); }
  void clear_stop() noexcept { stop_.exchange(false, std::memory_order_acquire); }

  /// Both are called while an exception of user code is being handled.
  void handle_exception() noexcept;
  static void log_exception() noexcept;

  /// These are gone once the context has ended.
  [[nodiscard]] Dispatcher& dispatcher() noexcept { return *dispatcher_; }
  [[nodiscard]] const Domain& domain() const noexcept { return *domain_; }

  const Origin origin;
  const Standby standby;
  /// A send that ended at once has left something that the engine sends, or announces, only at a turn or a flush.
  bool holds_back = false;
  Context* handle = nullptr;
  Samplers samplers;
  Leases leases;
  Recycler transfers;
  Recycler receives;
  std::shared_ptr<Function<std::exception_ptr>> exception_handler;

 private:
  /// In rough nanoseconds: how often a busy loop looks at events and timers.
  static constexpr std::uint64_t event_interval = 25'000;

  struct OuterLoop {
    Epoll epoll;
    Alarm alarm;
    std::optional<Clock::time_point> alarm_time;
  };

  ~ContextState() = default;
  [[noreturn, gnu::cold]] static void refuse_thread();
  void run_ready() noexcept;
  /// What a busy loop does only every few microseconds: connection events, timers and posted functions.
  [[gnu::noinline]] bool check_events() noexcept;
  bool engine_was_active() noexcept;
  std::vector<Function<>> take_posted() noexcept;
  bool run_posted() noexcept;
  void pace(bool worked, bool checked_events) noexcept {
    const std::uint64_t now = rough_nanoseconds();
    if (now - events_checked_at_ >= event_interval || !dispatcher_->has_queues()) events_due_ = true;
    worked ? spinner_.on_work() : idle(now, checked_events);
  }
  /// After a turn with no work: goes on polling, yields or sleeps.
  void idle(std::uint64_t now, bool checked_events) noexcept;
  void sleep() noexcept;
  void wake() noexcept { dispatcher_->engine.wake(); }
  void discard_ready() noexcept;

  std::size_t references_ = 1;
  bool ended_ = false;
  /// The thread that is inside the loop. Relaxed: it only shows mistakes, and a program that hands the context to
  /// another thread orders that itself.
  std::atomic<const void*> runner_ = nullptr;
  bool events_due_ = true;
  bool polled_empty_ = false;
  std::int64_t budget_ = 0;
  std::uint64_t events_checked_at_ = 0;
  std::uint64_t activity_ = 0;
  Spinner spinner_{0};
  List<Runnable, Runnable> ready_;
  List<Runnable, Runnable> due_;  ///< What is left of this turn.
  List<Dependent, Dependent> dependents_;
  Timers timers_;
  std::unique_ptr<Domain> domain_;
  std::unique_ptr<Dispatcher> dispatcher_;
  std::unique_ptr<OuterLoop> outer_;

  /// A release store and an acquire exchange, so what `stop`'s caller did before is seen after `run`.
  std::atomic<bool> stop_ = false;
  /// Calls of `stop` under way. The stopped thread may destroy the context before one has returned.
  std::atomic<int> stopping_ = 0;
  /// Only a hint that there is something under the lock; the engine's wake-up is what ends a sleep.
  std::atomic<bool> has_posted_ = false;
  std::mutex posted_mutex_;
  std::vector<Function<>> posted_;
  List<OperationState, Stopped> stopped_;
};

}  // namespace yonder::detail
