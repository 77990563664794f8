#pragma once

#include <mutex>
#include <optional>

#include "connection/loop/context_state.hpp"

namespace yonder::detail {

/// An operation that waits in a list which threads share, until one of them wakes it.
class Waiter : public OperationState, public Hook<Waiter>, private Dependent {
 public:
  /// Any thread may call this, under the lock. It takes the waiter out of its list.
  void wake(const std::optional<Error>& failure = {}) noexcept;
  void interrupt(Interruption why) noexcept final;
  void collect_end() noexcept final;

 protected:
  /// `mutex` guards the list. With no context, it takes the one that is running when it starts.
  Waiter(Context* context, std::mutex& mutex);

  /// Under the lock: joins the list, or calls `wake`.
  virtual void enlist() noexcept = 0;

 private:
  void begin() noexcept final;
  void on_context_end() noexcept final;
  /// False if it has been woken.
  bool withdraw() noexcept;
  void conclude() noexcept;

  std::mutex& mutex_;
  // Guarded by the lock while it is in the list.
  bool starting_ = true;
  bool mailed_ = false;
  std::optional<Error> failure_;
};

using Waiters = List<Waiter, Waiter>;

}  // namespace yonder::detail
