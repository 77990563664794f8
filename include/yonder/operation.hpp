#pragma once

#include <chrono>
#include <coroutine>
#include <memory>
#include <new>
#include <stop_token>
#include <type_traits>
#include <utility>

#include "yonder/detail/pending.hpp"
#include "yonder/error.hpp"

namespace yonder {

namespace detail {
class Loop;
struct Internals;
struct OperationAccess;
}  // namespace detail

/// Something that can wait. It does nothing until it is awaited, waited for or given a callback, and then has
/// exactly one result. It belongs to the thread of its context and can be used once.
///
/// Destroying a started operation, as destroying its coroutine does, abandons it. If none of it is posted yet, it
/// is cancelled. Otherwise it goes on if it uses pool memory, and stops the connection if it uses adopted memory.
///
/// With `Capabilities::survives_deadlines`, a deadline, a stop token or abandonment ends an operation at once and
/// alone, wherever it has got to, and the connection lives.
template <class T = void>
class [[nodiscard]] Operation {
 public:
  using Value = T;

  Operation(Operation&& other) noexcept : pending_(std::exchange(other.pending_, nullptr)) {}
  Operation& operator=(Operation other) noexcept {
    std::swap(pending_, other.pending_);
    return *this;
  }
  ~Operation() {
    if (pending_ != nullptr) pending_->release(pending_);
  }

  /// Fails with `timed_out` if it has not ended this long after its start. If the device has it by then, the
  /// connection is stopped first, since nothing else takes a buffer back from a device.
  template <class Rep, class Period>
  Operation within(std::chrono::duration<Rep, Period> timeout) && {
    constexpr std::chrono::hours century{24 * 365 * 100};
    const bool endless = std::chrono::duration<double>(timeout) > century;
    detail::set_timeout(live(), endless ? century : std::chrono::ceil<std::chrono::nanoseconds>(timeout));
    return std::move(*this);
  }

  /// Fails with `cancelled` once any thread requests a stop. What the device has already is awaited, and if that
  /// was all of it the operation succeeds. The connection lives.
  Operation until(std::stop_token token) && {
    detail::set_stop_token(live(), std::move(token));
    return std::move(*this);
  }

  /// Runs the context until the operation ends, and gives its value or throws its error. Inside a coroutine or a
  /// callback of that context it fails with `invalid_state`.
  T wait() {
    detail::block(live());
    return Operation(std::move(*this)).take();
  }

  /// As `wait`, but a failure is returned.
  Result<T> result() {
    detail::block(live());
    return to_result(*Operation(std::move(*this)).pending_);
  }

  /// Starts the operation. The context's loop, never this call, passes a `Result<T>` to the callback. If the
  /// context is destroyed first, so is the callback.
  template <class Callback>
  void then(Callback callback) {
    if constexpr (sizeof(Callback) > detail::callback_room || alignof(Callback) > alignof(std::max_align_t)) {
      then([boxed = std::make_unique<Callback>(std::move(callback))](Result<T> outcome) {
        (*boxed)(std::move(outcome));
      });
    } else {
      new (detail::callback_storage(live())) Callback(std::move(callback));
      detail::detach(std::exchange(pending_, nullptr), [](void* storage, detail::Pending* ended) {
        constexpr auto destroy = [](Callback* stored) { stored->~Callback(); };
        const std::unique_ptr<Callback, decltype(destroy)> stored(static_cast<Callback*>(storage));
        if (ended != nullptr) (*stored)(to_result(*ended));
      });
    }
  }

  /// `co_await operation` gives the value or throws the error.
  auto operator co_await() { return Awaiter<false>(std::move(*this)); }
  /// `co_await operation.as_result()` gives a `Result<T>`.
  [[nodiscard]] auto as_result() { return Awaiter<true>(std::move(*this)); }

 private:
  friend detail::Internals;
  friend detail::Loop;
  friend detail::OperationAccess;
  explicit Operation(detail::Pending* pending) noexcept : pending_(pending) {}

  template <bool AsResult>
  class Awaiter {
   public:
    explicit Awaiter(Operation&& operation) noexcept : operation_(std::move(operation)) {}
    bool await_ready() { return operation_.live()->start(operation_.pending_); }
    void await_suspend(std::coroutine_handle<> waiter) noexcept {
      detail::resume_later(operation_.pending_, waiter);
    }
    auto await_resume() {
      if constexpr (AsResult) {
        return to_result(*operation_.pending_);
      } else {
        return operation_.take();
      }
    }

   private:
    Operation operation_;
  };

  [[nodiscard]] detail::Pending* live() const {
    if (pending_ == nullptr) detail::throw_used_up();
    return pending_;
  }

  T take() {
    if (pending_->error != nullptr) throw Error(*pending_->error);
    if constexpr (!std::is_void_v<T>) return std::move(*static_cast<T*>(pending_->value));
  }

  static Result<T> to_result(detail::Pending& ended) {
    if (ended.error != nullptr) return tl::unexpected<Error>(*ended.error);
    if constexpr (std::is_void_v<T>) {
      return {};
    } else {
      return std::move(*static_cast<T*>(ended.value));
    }
  }

  detail::Pending* pending_;
};

/// For the templates of other public headers.
struct detail::OperationAccess {
  template <class T>
  static Operation<T> operation(Pending* pending) noexcept {
    return Operation<T>(pending);
  }
  template <class T>
  static Pending* pending(const Operation<T>& operation) noexcept {
    return operation.pending_;
  }
  template <class Other>
  static Pending* pending(const Other& /*task*/) noexcept {
    return nullptr;
  }
};

}  // namespace yonder
