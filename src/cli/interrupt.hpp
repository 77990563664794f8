#pragma once

#include <vector>

#include "yonder/context.hpp"

namespace yonder::cli {

bool is_ignored(int signal) noexcept;
/// SIGINT, SIGTERM and SIGHUP, less those that the process was started to ignore: nohup does that to SIGHUP, and a
/// script to the SIGINT of its background jobs.
std::vector<int> interrupting_signals();

/// Whether one of them has come while a `StopOnInterrupt` lived.
bool interrupted() noexcept;
/// For loops that do not run a context. It throws `cancelled`, as a stopped `run` does.
void throw_if_interrupted();

/// While it lives, those signals stop the context's `run`. The same signal again ends the process at once.
class StopOnInterrupt {
 public:
  explicit StopOnInterrupt(Context& context);
  StopOnInterrupt(const StopOnInterrupt&) = delete;
  StopOnInterrupt& operator=(const StopOnInterrupt&) = delete;
  ~StopOnInterrupt();
};

/// As `operation.wait()`, but `Context::stop`, and so Ctrl-C, ends it.
template <class T>
T finish(Context& context, Operation<T> operation) {
  return context.run([](Operation<T> awaited) -> Task<T> { co_return co_await awaited; }(std::move(operation)));
}

}  // namespace yonder::cli
