#pragma once

#include <memory>

#include "base/fork.hpp"
#include "device/interface.hpp"
#include "yonder/rdma.hpp"

namespace yonder::rdma {

/// The queue tier's way into its own handles.
struct Internals {
  template <class Handle>
  static auto& state(Handle& handle) noexcept {
    return handle.state_;
  }

  /// Throws if the handle was moved from.
  template <class Handle>
  static auto& live(Handle& handle) {
    if (!handle.state_) throw Error(Errc::invalid_state, "the object was moved from or used up");
    return handle.state_;
  }

  template <class Handle, class State>
  static Handle wrap(std::shared_ptr<State> state) noexcept {
    return Handle(std::move(state));
  }
};

}  // namespace yonder::rdma
