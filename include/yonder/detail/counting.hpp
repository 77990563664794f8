// How a library above connections counts what it does for one. Not for use by programs.
#pragma once

#include <chrono>

#include "yonder/connection.hpp"

namespace yonder::detail {

/// An attempt that it repeats, and a callback on another thread. Any thread may call these, as for `statistics`.
void count_retry(const Connection& connection) noexcept;
void count_callback(const Connection& connection, std::chrono::nanoseconds time) noexcept;

}  // namespace yonder::detail
