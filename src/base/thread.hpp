#pragma once

#include <functional>
#include <thread>

namespace yonder {

/// Starts a thread of the library. The application's handlers run on it only for synchronous signals, such as
/// SIGBUS; all others are blocked.
std::thread start_thread(const char* name, std::function<void()> body);

}  // namespace yonder
