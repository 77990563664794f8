#pragma once

#include <chrono>
#include <coroutine>
#include <cstdint>
#include <future>
#include <memory>
#include <stop_token>
#include <string_view>

#include "yonder/detail/function.hpp"
#include "yonder/error.hpp"
#include "yonder/grant.hpp"
#include "yonder/message.hpp"

namespace yonder {

namespace detail {
class Job;
class JobWait;
}  // namespace detail

/// Names a connection of a `ConnectionManager`. A process never gives the same id twice.
enum class ConnectionId : std::uint64_t { none = 0 };

enum class CallKind : std::uint8_t {
  connect,
  accept,
  send,
  receive,
  write,
  read,
  fetch_add,
  compare_swap,
  grant,
  close
};

YONDER_API std::string_view to_string(CallKind kind) noexcept;

/// How a call ended.
struct Completion {
  CallKind operation{};
  ConnectionId connection{};  ///< For `connect` and `accept`, the new one.
  Result<> status{};
  std::uint64_t bytes = 0;          ///< Sent, received, written or read; 8 for an atomic, and 0 after a failure.
  std::chrono::nanoseconds time{};  ///< From the call's start to its end.
  std::uint64_t value = 0;          ///< Atomics: the word's earlier value.
  Message message{};                ///< A `receive` without a buffer.
  Grant grant{};
  /// Names only the connection that the call ran on, or made. See `ConnectionManager::greeting`.
  ConnectionId session{};
};

/// An operation of a `ConnectionManager`. It does nothing until it is awaited, waited for, or turned into a future
/// or given a callback, and then has exactly one completion. Any thread may use it, once.
///
/// It holds its buffers until it ends, so adopted memory must stay mapped until then.
class [[nodiscard, gnu::visibility("default")]] Call {  // GCC takes no YONDER_API beside a standard attribute.
 public:
  Call(Call&&) noexcept;
  Call& operator=(Call&&) noexcept;
  ~Call();

  /// As for an `Operation`. Time spent waiting for a reconnect counts.
  template <class Rep, class Period>
  Call within(std::chrono::duration<Rep, Period> timeout) && {
    set_timeout(timeout);
    return std::move(*this);
  }
  Call until(std::stop_token token) &&;

  /// Blocks until the end, and throws the error if there is one. On one of the manager's own event-loop threads,
  /// where that would never come, it fails with `invalid_state`.
  Completion wait();
  /// As `wait`, but a failure is in the completion's `status`, as it is for the two below.
  Completion result();
  /// Dropping the future does not cancel the call.
  [[nodiscard]] std::future<Completion> future();
  /// The callback runs on a worker thread, or with no workers on the connection's event loop.
  void then(detail::Function<Completion> callback);

  class YONDER_API Awaiter {
   public:
    Awaiter(Awaiter&&) noexcept = default;
    Awaiter& operator=(Awaiter&&) = delete;
    ~Awaiter();

    static bool await_ready() noexcept { return false; }
    void await_suspend(std::coroutine_handle<> waiter);
    Completion await_resume();

   private:
    friend Call;
    Awaiter(Call& call, bool throws);

    std::shared_ptr<detail::JobWait> wait_;
  };

  /// `co_await call` is as `wait`, and `co_await call.as_result()` as `result`. A coroutine that a `Context` runs
  /// goes on in that context, and any other where a callback would run. Destroying the coroutine cancels the call.
  Awaiter operator co_await() { return {*this, true}; }
  [[nodiscard]] Awaiter as_result() { return {*this, false}; }

 private:
  friend detail::Job;
  explicit Call(std::unique_ptr<detail::Job> job) noexcept;
  void set_timeout(std::chrono::duration<double> timeout);
  [[nodiscard]] std::unique_ptr<detail::Job> take();

  std::unique_ptr<detail::Job> job_;
};

}  // namespace yonder
