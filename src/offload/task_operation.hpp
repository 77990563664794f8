#pragma once

#include "tasks/task_work.hpp"

namespace yonder::offload {

template <class T>
Operation<T> operation_of(const detail::Loop& loop, std::string_view name, std::string_view worker, Task<T> task) {
  return tasks::operation_of(loop, fmt::format("{} at the worker {}", name, printable(worker)), std::move(task));
}

}  // namespace yonder::offload
