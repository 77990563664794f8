#pragma once

#include <coroutine>

#include "base/list.hpp"

namespace yonder::ninep {

/// Where coroutines of one thread wait for a change. A destroyed coroutine stops waiting.
///
/// Waking runs the waiter within the call, so the caller has to keep alive whatever it uses afterwards.
class Condition {
 public:
  class Waiter : public Hook<> {
   public:
    explicit Waiter(Condition& condition) noexcept : condition_(condition) {}
    static bool await_ready() noexcept { return false; }
    void await_suspend(std::coroutine_handle<> frame) noexcept {
      frame_ = frame;
      condition_.waiters_.push_back(*this);
    }
    static void await_resume() noexcept {}

   private:
    friend Condition;
    Condition& condition_;
    std::coroutine_handle<> frame_;
  };

  [[nodiscard]] Waiter wait() noexcept { return Waiter(*this); }
  [[nodiscard]] bool has_waiters() const noexcept { return !waiters_.empty(); }

  /// The one that has waited longest.
  void wake_one() {
    if (has_waiters()) waiters_.pop_front().frame_.resume();
  }

  void wake_all() {
    List<Waiter> woken;
    woken.splice(waiters_);
    while (!woken.empty()) woken.pop_front().frame_.resume();
  }

 private:
  List<Waiter> waiters_;
};

}  // namespace yonder::ninep
