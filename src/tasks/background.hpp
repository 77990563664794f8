#pragma once

#include <optional>

#include "yonder/task.hpp"

namespace yonder::tasks {

/// Owns a task that nobody awaits, so that the task ends with the object that it works on. The task catches its own
/// exceptions, and never stops or restarts itself.
class Background {
 public:
  /// Runs the task up to its first wait.
  void start(Task<> task) {
    const auto awaiter = task_.emplace(std::move(task)).operator co_await();
    frame_ = awaiter.frame;
    frame_.resume();
  }
  void stop() noexcept { task_.reset(); }
  [[nodiscard]] bool running() const noexcept { return task_ && !frame_.done(); }

 private:
  std::optional<Task<>> task_;
  std::coroutine_handle<> frame_;
};

}  // namespace yonder::tasks
