#pragma once

#include <semaphore.h>

#include <chrono>

#include "yonder/call.hpp"

namespace yonder::detail {

/// Carries a completion from a loop to the thread that blocks for it. That thread polls, yields or sleeps by the
/// rules of an idle loop, since waking it can take longer than the whole call.
class BlockingWait {
 public:
  BlockingWait() noexcept { sem_init(&ended_, 0, 0); }
  BlockingWait(const BlockingWait&) = delete;
  BlockingWait& operator=(const BlockingWait&) = delete;
  ~BlockingWait() { sem_destroy(&ended_); }

  void deliver(Completion completion) noexcept;
  /// `spin` is as in `ContextOptions`.
  Completion take(std::chrono::microseconds spin);

 private:
  Completion completion_;
  sem_t ended_{};
};

}  // namespace yonder::detail
