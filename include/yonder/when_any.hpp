#pragma once

#include <algorithm>
#include <coroutine>
#include <cstddef>
#include <exception>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "yonder/when_all.hpp"

namespace yonder {

namespace detail {

/// The parts of one `when_any`. Destroying it abandons those that have not ended.
class Race {
 public:
  template <class Part>
  void add(Part part, std::optional<ValueOf<Part>>& value) {
    Pending* const pending = OperationAccess::pending(part);
    Task<> task = collect(std::move(part), value, failure_);
    const Frame frame = task.operator co_await().frame;
    parts_.push_back({std::move(task), frame, pending});
  }

  struct Awaiter {
    Race* race;
    [[nodiscard]] bool await_ready() const {
      return std::any_of(race->parts_.begin(), race->parts_.end(), [](const Entry& part) {
        part.frame.resume();
        return part.frame.done();
      });
    }
    void await_suspend(std::coroutine_handle<> waiter) const noexcept {
      for (const Entry& part : race->parts_) part.frame.promise().continuation = waiter;
    }
    void await_resume() const noexcept {
      for (const Entry& part : race->parts_) {
        part.frame.promise().continuation = nullptr;
        // An operation may have ended in the same turn, and its value may be a message.
        if (part.pending != nullptr && !part.frame.done()) resume_if_ended(part.pending);
      }
    }
  };
  Awaiter first() noexcept { return {this}; }
  [[noreturn]] void rethrow() const { std::rethrow_exception(failure_); }

 private:
  using Frame = std::coroutine_handle<Task<>::promise_type>;
  struct Entry {
    Task<> task;
    Frame frame;
    Pending* pending;  ///< Null for a task.
  };

  std::exception_ptr failure_;
  std::vector<Entry> parts_;
};

}  // namespace detail

/// Starts operations or tasks in order, until one ends, and abandons the others as their destruction does. It gives
/// an optional value for each part, with `std::monostate` for a part that has none, or throws the failure.
///
/// Every operation that has succeeded by then gives its value, so there may be several, and no message is lost. A
/// task is destroyed where it waits, with whatever its own operation has just been given.
///
/// Without `survive_deadlines`, an abandoned transfer on pool memory goes on, so do not use its buffer again. To
/// get the buffer back, stop the transfer with `until` and await it.
template <class First, class... Rest>
Task<std::tuple<std::optional<detail::ValueOf<First>>, std::optional<detail::ValueOf<Rest>>...>> when_any(
    First first, Rest... rest) {
  std::tuple<std::optional<detail::ValueOf<First>>, std::optional<detail::ValueOf<Rest>>...> values;
  detail::Race race;
  std::apply(
      [&](auto& head, auto&... tail) {
        race.add(std::move(first), head);
        (race.add(std::move(rest), tail), ...);
      },
      values);
  co_await race.first();
  if (!std::apply([](const auto&... value) { return (value.has_value() || ...); }, values)) race.rethrow();
  co_return std::move(values);
}

/// The same for any number of parts of one type. With none, it throws `invalid_argument`.
template <class Part>
Task<std::vector<std::optional<detail::ValueOf<Part>>>> when_any(std::vector<Part> parts) {
  if (parts.empty()) throw Error(Errc::invalid_argument, "when_any of nothing would never end");
  std::vector<std::optional<detail::ValueOf<Part>>> values(parts.size());
  detail::Race race;
  for (std::size_t i = 0; i < parts.size(); ++i) race.add(std::move(parts[i]), values[i]);
  co_await race.first();
  if (std::none_of(values.begin(), values.end(), [](const auto& value) { return value.has_value(); }))
    race.rethrow();
  co_return std::move(values);
}

}  // namespace yonder
