#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

#include "yonder/detail/pending.hpp"

namespace yonder {

namespace detail {

struct PromiseBase {
  /// Set only once the task has really suspended. A task that ends at once returns to its starter like a function,
  /// so a long run of those needs no tail calls, which compilers do not always make.
  std::coroutine_handle<> continuation;
  std::exception_ptr exception;

  struct Finish : std::suspend_always {
    template <class Promise>
    std::coroutine_handle<> await_suspend(std::coroutine_handle<Promise> self) noexcept {
      const std::coroutine_handle<> next = self.promise().continuation;
      return next ? next : std::noop_coroutine();
    }
  };

  static std::suspend_always initial_suspend() noexcept { return {}; }
  static Finish final_suspend() noexcept { return {}; }
  void unhandled_exception() noexcept { exception = std::current_exception(); }
};

template <class T>
struct Promise : PromiseBase {
  std::optional<T> value;
  void return_value(T returned) { value.emplace(std::move(returned)); }
  T take() {
    if (exception) std::rethrow_exception(exception);
    return std::move(*value);
  }
};

template <>
struct Promise<void> : PromiseBase {
  static void return_void() noexcept {}
  void take() const {
    if (exception) std::rethrow_exception(exception);
  }
};

}  // namespace detail

class Context;

/// A coroutine. It starts when it is awaited, run or spawned, and can be used once. Destroying it destroys its
/// frame, which abandons the operation that it waits for.
template <class T = void>
class [[nodiscard]] Task {
 public:
  using Value = T;

  struct promise_type : detail::Promise<T> {
    Task get_return_object() noexcept { return Task(std::coroutine_handle<promise_type>::from_promise(*this)); }
  };

  Task(Task&& other) noexcept : frame_(std::exchange(other.frame_, nullptr)) {}
  Task& operator=(Task other) noexcept {
    std::swap(frame_, other.frame_);
    return *this;
  }
  ~Task() {
    if (frame_) frame_.destroy();
  }

  auto operator co_await() {
    struct Awaiter {
      std::coroutine_handle<promise_type> frame;
      [[nodiscard]] bool await_ready() const {
        frame.resume();
        return frame.done();
      }
      void await_suspend(std::coroutine_handle<> waiter) const noexcept { frame.promise().continuation = waiter; }
      T await_resume() const { return frame.promise().take(); }
    };
    return Awaiter{unstarted()};
  }

 private:
  friend Context;
  explicit Task(std::coroutine_handle<promise_type> frame) noexcept : frame_(frame) {}

  [[nodiscard]] std::coroutine_handle<promise_type> unstarted() const {
    if (!frame_ || frame_.done()) detail::throw_used_up();
    return frame_;
  }

  std::coroutine_handle<promise_type> frame_;
};

}  // namespace yonder
