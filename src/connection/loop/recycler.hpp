#pragma once

#include "connection/loop/operation_state.hpp"

namespace yonder::detail {

/// Keeps used operation states of one type, so that the steady state allocates nothing.
class Recycler {
 public:
  [[nodiscard]] bool empty() const noexcept { return kept_ == nullptr; }
  /// The state that `take` will give.
  template <class State>
  [[nodiscard]] State& peek() const noexcept {
    return static_cast<State&>(*kept_);
  }
  template <class State>
  [[nodiscard]] State& take() noexcept {
    return static_cast<State&>(*std::exchange(kept_, kept_->next_unused));
  }
  template <class State>
  void stock(ContextState& context) {
    if (!empty()) return;
    put(new State(context));
    wanted_ = ++made_ <= most_kept && !closed_;
  }

  /// Whether a used state should be `put` back. Otherwise `destroy` it.
  [[nodiscard]] bool wanted() const noexcept { return wanted_; }
  void put(OperationState* state) noexcept { state->next_unused = std::exchange(kept_, state); }
  void destroy(OperationState* state) noexcept {
    wanted_ = --made_ <= most_kept && !closed_;
    delete state;
  }

  void close() noexcept {
    closed_ = true;
    wanted_ = false;
    while (!empty()) destroy(&take<OperationState>());
  }

 private:
  static constexpr std::size_t most_kept = 4096;

  OperationState* kept_ = nullptr;
  std::size_t made_ = 0;
  bool wanted_ = true;
  bool closed_ = false;
};

}  // namespace yonder::detail
