#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "yonder/detail/function.hpp"

namespace yonder::detail {

/// Runs the user's callbacks, and logs what they throw. Thread-safe.
class Workers {
 public:
  void start(std::uint32_t count);
  /// Runs what is queued, and joins the threads.
  void stop() noexcept;

  /// With no threads, before `start` or after `stop`, it runs within this call.
  void run(Function<> callback) noexcept;
  /// The pool that the calling thread belongs to, or null.
  static const Workers* current() noexcept;

 private:
  void work() noexcept;

  std::mutex mutex_;
  std::condition_variable wanted_;
  std::deque<Function<>> queue_;
  bool open_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace yonder::detail
