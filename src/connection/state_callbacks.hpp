#pragma once

#include <array>
#include <memory>

#include "connection/loop/context_state.hpp"

namespace yonder::detail {

/// The application's callbacks for a connection's changes of state and for its end. Each may replace itself, or
/// destroy the connection.
class StateCallbacks {
 public:
  void set(Function<State> callback) {
    if (!on_change_) told_ = count_;
    on_change_ = callback ? std::make_shared<Function<State>>(std::move(callback)) : nullptr;
  }
  void set(Function<const Result<>&> callback) noexcept { on_end_ = std::move(callback); }
  void clear() noexcept {
    on_change_.reset();
    on_end_ = {};
  }

  /// Returns whether there is anybody to tell.
  bool note(State state) noexcept {
    changes_[count_++] = state;
    return on_change_ || on_end_;
  }

  void tell_changes(ContextState& context) noexcept {
    while (on_change_ && told_ < count_) call(context, *std::shared_ptr(on_change_), changes_[told_++]);
  }
  void tell_end(ContextState& context, const Result<>& outcome) noexcept {
    on_change_.reset();
    if (on_end_) call(context, std::exchange(on_end_, {}), outcome);
  }

 private:
  static void call(ContextState& context, const auto& callback, const auto& argument) noexcept {
    try {
      callback(argument);
    } catch (...) {
      context.handle_exception();
    }
  }

  std::shared_ptr<Function<State>> on_change_;
  Function<const Result<>&> on_end_;
  std::array<State, 3> changes_{};  ///< After `connected` there are no more than these.
  std::uint8_t count_ = 0;
  std::uint8_t told_ = 0;
};

}  // namespace yonder::detail
