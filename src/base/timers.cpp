#include "base/timers.hpp"

#include <utility>

namespace yonder {

Timer* Timers::meld(Timer* first, Timer* second) noexcept {
  if (first == nullptr) return second;
  if (second == nullptr) return first;
  if (second->when_ < first->when_) std::swap(first, second);
  second->sibling_ = first->child_;
  if (second->sibling_ != nullptr) second->sibling_->previous_ = second;
  second->previous_ = first;
  first->child_ = second;
  return first;
}

Timer* Timers::meld_siblings(Timer* first) noexcept {
  const auto take = [](Timer*& list) {
    Timer* taken = list;
    if (taken != nullptr) list = std::exchange(taken->sibling_, nullptr);
    return taken;
  };
  Timer* pairs = nullptr;
  while (first != nullptr) {
    Timer* left = take(first);
    Timer* pair = meld(left, take(first));
    pair->sibling_ = std::exchange(pairs, pair);
  }
  Timer* root = nullptr;
  while (pairs != nullptr) root = meld(root, take(pairs));
  return root;
}

void Timer::remove() noexcept {
  Timers& timers = *std::exchange(timers_, nullptr);
  Timer* children = Timers::meld_siblings(std::exchange(child_, nullptr));
  if (timers.root_ == this) {
    timers.root_ = children;
    return;
  }
  (previous_->child_ == this ? previous_->child_ : previous_->sibling_) = sibling_;
  if (sibling_ != nullptr) sibling_->previous_ = previous_;
  sibling_ = nullptr;
  timers.root_ = Timers::meld(timers.root_, children);
}

void Timers::set(Timer& timer, Clock::time_point when) noexcept {
  timer.cancel();
  timer.timers_ = this;
  timer.when_ = when;
  root_ = meld(root_, &timer);
}

bool Timers::fire(Clock::time_point now) noexcept {
  bool fired = false;
  while (root_ != nullptr && root_->when_ <= now) {
    Timer& due = *root_;
    due.remove();
    due.action_(due.owner_);
    fired = true;
  }
  return fired;
}

}  // namespace yonder
