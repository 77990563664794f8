#pragma once

#include <coroutine>

namespace yonder::offload {

/// A coroutine that starts at once and frees itself. Unlike a callback, it goes on at once if its operation does.
struct Detached {
  struct promise_type {
    Detached get_return_object() noexcept { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    static std::suspend_never initial_suspend() noexcept { return {}; }
    static std::suspend_never final_suspend() noexcept { return {}; }
    static void return_void() noexcept {}
    static void unhandled_exception() noexcept {}  // Its users throw nothing.
  };
  std::coroutine_handle<> frame;
};

}  // namespace yonder::offload
