#pragma once

#include <functional>
#include <thread>

namespace yonder {

/// Starts a thread of the library. It has every signal blocked, so the application's handlers never run on it.
std::thread start_thread(const char* name, std::function<void()> body);

}  // namespace yonder
