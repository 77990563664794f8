// What the inline code of Operation needs of the library. Not for use by programs.
#pragma once

#include <chrono>
#include <coroutine>
#include <cstddef>
#include <stop_token>

#include "yonder/error.hpp"

namespace yonder::detail {

/// The visible start of an operation's state. The state outlives its handle for as long as a device uses it.
struct Pending {
  const Error* error = nullptr;
  void* value = nullptr;
  /// Starts the operation. True means that it has ended and the caller may go on.
  bool (*start)(Pending* self) noexcept = nullptr;
  /// The handle is being destroyed.
  void (*release)(Pending* self) noexcept = nullptr;
};

/// Callbacks up to this size are stored in the state, which is reused, so they cost no allocation.
inline constexpr std::size_t callback_room = 64;

/// Runs the callback stored at `storage` if `result` is not null, and destroys it.
using CallbackRunner = void (*)(void* storage, Pending* result);

YONDER_API void set_timeout(Pending* pending, std::chrono::nanoseconds timeout) noexcept;
YONDER_API void set_stop_token(Pending* pending, std::stop_token token) noexcept;
YONDER_API void resume_later(Pending* pending, std::coroutine_handle<> waiter) noexcept;
/// Resumes its coroutine now, if the loop is about to.
YONDER_API void resume_if_ended(Pending* pending) noexcept;
YONDER_API void block(Pending* pending) noexcept;
YONDER_API void* callback_storage(Pending* pending) noexcept;
/// Starts the operation, and takes over the handle.
YONDER_API void detach(Pending* pending, CallbackRunner runner) noexcept;
[[noreturn]] YONDER_API void throw_used_up();

}  // namespace yonder::detail
