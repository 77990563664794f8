#pragma once

#include "connection/loop/operation_state.hpp"

namespace yonder::detail {

/// Keeps used operation states of one type, so that the steady state allocates nothing.
class Recycler {
 public:
  [[nodiscard]] OperationState* take() noexcept {
    if (kept_ == nullptr) return nullptr;
    ++room_;
    return std::exchange(kept_, kept_->next_unused);
  }

  void keep(OperationState* state) noexcept {
    if (room_ == 0) [[unlikely]] {
      delete state;
      return;
    }
    --room_;
    state->next_unused = std::exchange(kept_, state);
  }

  void close() noexcept {
    while (const OperationState* state = take()) delete state;
    room_ = 0;
  }

 private:
  OperationState* kept_ = nullptr;
  std::size_t room_ = 4096;
};

}  // namespace yonder::detail
