#include "manager/blocking_wait.hpp"

#include <thread>

#include "base/clock.hpp"
#include "base/spinner.hpp"

namespace yonder::detail {

void BlockingWait::deliver(Completion completion) noexcept {
  completion_ = std::move(completion);
  sem_post(&ended_);
}

Completion BlockingWait::take(std::chrono::microseconds spin) {
  thread_local Spinner spinner(0);
  spinner.set_limit(spin);
  spinner.on_work();
  while (sem_trywait(&ended_) != 0) {
    const std::uint64_t now = rough_nanoseconds();
    if (spinner.should_sleep(now)) {
      while (sem_wait(&ended_) != 0) continue;  // A signal has interrupted it.
      spinner.on_wake(rough_nanoseconds() - now);
      break;
    }
    if (!spinner.should_yield(now)) continue;
    std::this_thread::yield();
    spinner.on_yield(now, rough_nanoseconds(), Spinner::Polls::memory);
  }
  spinner.on_work();
  return std::move(completion_);
}

}  // namespace yonder::detail
