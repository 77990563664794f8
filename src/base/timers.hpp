#pragma once

#include <optional>

#include "base/clock.hpp"

namespace yonder {

class Timers;

/// Calls a member function of its owner once, at a set time. Setting and cancelling never allocate.
class Timer {
 public:
  template <auto Method, class Owner>
  static Timer calling(Owner* owner) noexcept {
    return Timer([](void* target) noexcept { (static_cast<Owner*>(target)->*Method)(); }, owner);
  }
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { cancel(); }

  [[nodiscard]] bool pending() const noexcept { return timers_ != nullptr; }
  void cancel() noexcept {
    if (pending()) remove();
  }

 private:
  friend Timers;
  using Action = void (*)(void*) noexcept;
  Timer(Action action, void* owner) noexcept : action_(action), owner_(owner) {}
  void remove() noexcept;

  Timers* timers_ = nullptr;
  Action action_;
  void* owner_;
  Clock::time_point when_;
  Timer* child_ = nullptr;
  Timer* sibling_ = nullptr;
  Timer* previous_ = nullptr;  ///< The parent of a first child, else the sibling before.
};

/// The pending timers of one thread, in a pairing heap. It must outlive them.
class Timers {
 public:
  void set(Timer& timer, Clock::time_point when) noexcept;
  /// Fires what is due, earliest first, and returns whether there was any.
  bool fire(Clock::time_point now) noexcept;

  [[nodiscard]] std::optional<Clock::time_point> earliest() const noexcept {
    if (root_ == nullptr) return {};
    return root_->when_;
  }

 private:
  friend Timer;
  static Timer* meld(Timer* first, Timer* second) noexcept;
  static Timer* meld_siblings(Timer* first) noexcept;

  Timer* root_ = nullptr;
};

}  // namespace yonder
