#pragma once

#include <array>
#include <optional>

#include "base/list.hpp"
#include "base/timers.hpp"
#include "connection/internals.hpp"

namespace yonder::detail {

class ContextState;
class DomainState;

/// Something that the loop does at its next turn. User code runs only from here.
class Runnable : public Hook<Runnable> {
 public:
  virtual void run() noexcept = 0;
  /// The context is ending: let go without running user code.
  virtual void discard() noexcept = 0;

 protected:
  ~Runnable() = default;
};

enum class Interruption : std::uint8_t { deadline, stop, abandoned };

struct Queued;   ///< In the list of whatever will end the operation.
struct Stopped;  ///< In the context's list of operations whose stop token has fired.

/// The life of any operation: its start, its bounds, its one result and who is told. It keeps its context alive.
class OperationState : public Pending, public Runnable, public Hook<Queued>, public Hook<Stopped> {
 public:
  /// Without a context, it takes the one that is running when it starts, if any.
  explicit OperationState(ContextState* context) noexcept;
  virtual ~OperationState();

  /// Returns whether it has ended already.
  bool launch() noexcept;
  /// What `start` and `release` normally are. The commonest operations set a `start` that skips the checks that
  /// cannot apply to them, and an error or a stop token sets this one again.
  static bool start_in_full(Pending* pending) noexcept;
  static void release_in_full(Pending* pending) noexcept;
  /// Such a `start` ends in one of these two: the operation has succeeded, or it waits. After a success,
  /// `quick_release` only has to let go of the operation's arguments, and to call `make_fresh`.
  using Release = void (*)(Pending*) noexcept;
  void succeed_at_once(Release quick_release) noexcept {
    phase_ = Phase::ended;
    release = quick_release;
  }
  void keep_running(Release quick_release) noexcept {
    phase_ = Phase::running;
    quick_release_ = quick_release;
    if (bounded_) [[unlikely]]
      arm_bounds();
  }
  void finish() noexcept {
    phase_ = Phase::ended;
    if (Hook<Queued>::linked()) Hook<Queued>::unlink();
    if (bounded_) [[unlikely]]
      drop_bounds();
    if (told_ != Told::nobody) schedule();
  }
  void fail(const Error& failure) noexcept {
    set_error(failure);
    finish();
  }
  /// Before the start, this makes the operation fail when it starts. The first error stands.
  void set_error(const Error& failure) noexcept {
    start = start_in_full;
    if (error == nullptr) error = &error_.emplace(failure);
  }

  [[nodiscard]] bool ended() const noexcept { return phase_ == Phase::ended; }
  [[nodiscard]] ContextState* context() const noexcept { return context_; }

  /// The operation is running. It ends it now, or arranges for that, or for `stop` and `abandoned` lets it go on.
  [[gnu::noinline]] virtual void interrupt(Interruption why) noexcept { fail(error_for(why)); }
  /// It is about to be abandoned. If another thread has brought about its end, it takes that in now.
  virtual void collect_end() noexcept {}
  [[nodiscard]] Error error_for(Interruption why) const noexcept;

  void set_timeout(std::chrono::nanoseconds timeout) noexcept;
  void set_stop_token(std::stop_token token) noexcept;
  void resume_later(std::coroutine_handle<> waiter) noexcept;
  void block() noexcept;
  void* callback_storage() noexcept { return callback_.data(); }
  void detach(CallbackRunner runner) noexcept;

  /// Resumes the coroutine, or runs the callback.
  void tell() noexcept;
  void run() noexcept final;
  void discard() noexcept final;

  OperationState* next_unused = nullptr;  ///< For the Recycler.

 protected:
  /// Does the work, or queues it. It may end the operation.
  virtual void begin() noexcept = 0;
  virtual void dispose() noexcept { delete this; }
  /// It has ended, but nobody will see its value.
  virtual void on_unclaimed() noexcept {}
  /// `tell`, when a sample of its time is due. Only a connection has anywhere to count that.
  virtual void tell_timed() noexcept;
  /// For error messages: "receive from 10.0.0.2:7471".
  [[nodiscard]] virtual std::string describe() const = 0;
  /// For an operation without a context.
  [[nodiscard]] virtual DomainState* domain() const noexcept { return nullptr; }

  void replace_error(const Error& failure) noexcept { error = &error_.emplace(failure); }
  void make_fresh() noexcept {
    phase_ = Phase::fresh;
    told_ = Told::nobody;
    bounded_ = false;
    timeout_ = decltype(timeout_)();  // Without the branch of `reset`.
    release = release_in_full;
  }
  /// With `make_fresh`, makes it as new after any ending.
  void reset() noexcept {
    if (std::exchange(error, nullptr) != nullptr) [[unlikely]]
      drop_error();
    quick_release_ = release_in_full;
    if (bounded_) [[unlikely]]
      drop_bounds();
  }

  ContextState* context_;
  std::optional<std::chrono::nanoseconds> timeout_;
  std::stop_token stop_token_;

 private:
  enum class Phase : std::uint8_t { fresh, running, ended };
  enum class Told : std::uint8_t { nobody, coroutine, callback, abandoned };

  struct OnStop {
    OperationState* operation;
    void operator()() const noexcept;
  };

  [[gnu::noinline]] void start_rarely() noexcept;
  void let_go() noexcept;
  [[gnu::noinline]] void block_in_loop() noexcept;
  [[gnu::noinline]] void arm_bounds() noexcept;
  [[gnu::noinline]] void drop_bounds() noexcept;
  [[gnu::cold]] void drop_error() noexcept { error_.reset(); }
  void schedule() noexcept;
  void detach_without_context() noexcept;
  void on_deadline() noexcept { interrupt(Interruption::deadline); }

  Phase phase_ = Phase::fresh;
  Told told_ = Told::nobody;
  bool bounded_ = false;
  Release quick_release_ = release_in_full;
  std::coroutine_handle<> waiter_;
  CallbackRunner runner_ = nullptr;
  std::optional<Error> error_;
  Timer timer_ = Timer::calling<&OperationState::on_deadline>(this);
  std::optional<std::stop_callback<OnStop>> on_stop_;
  alignas(std::max_align_t) std::array<std::byte, callback_room> callback_{};
};

/// An operation with a value, made for one use.
template <class T>
class ValuedOperation : public OperationState {
 public:
  using OperationState::OperationState;
  void succeed(T result) noexcept {
    value = &result_.emplace(std::move(result));
    finish();
  }

 private:
  std::optional<T> result_;
};

template <class T, class State, class... Arguments>
Operation<T> make_operation(Arguments&&... arguments) {
  return Internals::operation<T>(new State(std::forward<Arguments>(arguments)...));
}

}  // namespace yonder::detail
