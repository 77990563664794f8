#pragma once

#include <memory>

#include "yonder/operation.hpp"

namespace yonder {

class Context;

namespace detail {
struct EventState;
}

/// A flag that coroutines wait for. Any thread may call anything, and each waiter goes on in its own context, from
/// the loop. Destroying the event fails its waiters with `cancelled`.
class YONDER_API Event {
 public:
  Event();
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  /// Ends every wait that has started, even if `reset` follows at once, and later ones until then.
  void set() noexcept;
  void reset() noexcept;
  [[nodiscard]] bool is_set() const noexcept;

  /// The operation belongs to the context that is running when it starts. Outside a coroutine or callback, name
  /// one.
  Operation<> wait() const;
  Operation<> wait(Context& context) const;

 private:
  std::shared_ptr<detail::EventState> state_;
};

}  // namespace yonder
