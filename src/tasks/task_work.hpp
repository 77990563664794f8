// Gives a coroutine the ways of an Operation, for calls that take several steps.
#pragma once

#include <optional>
#include <variant>

#include "base/errors.hpp"
#include "yonder/detail/loop.hpp"

namespace yonder::tasks {

template <class T>
class TaskWork final : public detail::Work {
 public:
  TaskWork(std::string description, Task<T> task)
      : description_(std::move(description)), run_(run(std::move(task))) {}

 private:
  Task<> run(Task<T> task) {
    try {
      if constexpr (std::is_void_v<T>) {
        co_await task;
        succeed();
      } else {
        value_.emplace(co_await task);
        succeed(&*value_);
      }
    } catch (...) {
      fail(current_error());
    }
  }

  void begin() override { [[maybe_unused]] const bool ended = run_->operator co_await().await_ready(); }
  Outcome interrupt() noexcept override {
    run_.reset();
    return Outcome::unknown;
  }
  [[nodiscard]] std::string describe() const override { return description_; }

  std::string description_;
  std::optional<std::conditional_t<std::is_void_v<T>, std::monostate, T>> value_;
  std::optional<Task<>> run_;
};

/// An interruption destroys the task.
template <class T>
Operation<T> operation_of(const detail::Loop& loop, std::string description, Task<T> task) {
  return loop.operation<T>(std::make_unique<TaskWork<T>>(std::move(description), std::move(task)));
}

}  // namespace yonder::tasks
