#pragma once

#include <coroutine>
#include <cstddef>
#include <exception>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "yonder/operation.hpp"
#include "yonder/task.hpp"

namespace yonder {

namespace detail {

template <class Part>
using ValueOf = std::conditional_t<std::is_void_v<typename Part::Value>, std::monostate, typename Part::Value>;

/// Runs `part` and keeps its value, or the first failure among its siblings.
template <class Part>
Task<> collect(Part part, std::optional<ValueOf<Part>>& value, std::exception_ptr& first_failure) {
  try {
    if constexpr (std::is_void_v<typename Part::Value>) {
      co_await part;
      value.emplace();
    } else {
      value.emplace(co_await part);
    }
  } catch (...) {
    if (!first_failure) first_failure = std::current_exception();
  }
}

/// Waits for a task that has been started already.
template <class Awaiter>
struct Join {
  Awaiter started;
  [[nodiscard]] bool await_ready() const noexcept { return started.frame.done(); }
  void await_suspend(std::coroutine_handle<> waiter) const noexcept { started.await_suspend(waiter); }
  static void await_resume() noexcept {}
};

inline Task<> run_together(std::vector<Task<>> tasks) {
  using Started = Join<decltype(tasks[0].operator co_await())>;
  std::vector<Started> running;
  running.reserve(tasks.size());
  for (Task<>& task : tasks) {
    const auto awaiter = task.operator co_await();
    if (!awaiter.await_ready()) running.push_back({awaiter});
  }
  for (Started& task : running) co_await task;
}

}  // namespace detail

/// Starts operations or tasks in order and ends when all have ended, even if some fail. It then throws the earliest
/// failure, or gives a tuple of the values, with `std::monostate` for a part that has none.
template <class... Parts>
Task<std::tuple<detail::ValueOf<Parts>...>> when_all(Parts... parts) {
  std::exception_ptr failure;
  std::tuple<std::optional<detail::ValueOf<Parts>>...> values;
  std::vector<Task<>> tasks;
  std::apply([&](auto&... value) { (tasks.push_back(detail::collect(std::move(parts), value, failure)), ...); },
             values);
  co_await detail::run_together(std::move(tasks));
  if (failure) std::rethrow_exception(failure);
  co_return std::apply([](auto&... value) { return std::tuple<detail::ValueOf<Parts>...>(std::move(*value)...); },
                       values);
}

/// The same for any number of parts of one type. It gives a vector of the values, if they have any.
template <class Part, class T = typename Part::Value>
Task<std::conditional_t<std::is_void_v<T>, void, std::vector<detail::ValueOf<Part>>>> when_all(
    std::vector<Part> parts) {
  std::exception_ptr failure;
  std::vector<std::optional<detail::ValueOf<Part>>> values(parts.size());
  std::vector<Task<>> tasks;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    tasks.push_back(detail::collect(std::move(parts[i]), values[i], failure));
  }
  co_await detail::run_together(std::move(tasks));
  if (failure) std::rethrow_exception(failure);
  if constexpr (!std::is_void_v<T>) {
    std::vector<T> results;
    results.reserve(values.size());
    for (auto& value : values) results.push_back(std::move(*value));
    co_return results;
  }
}

}  // namespace yonder
