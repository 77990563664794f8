#pragma once

#include <memory>

#include "base/errors.hpp"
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

inline void require(const device::Device& device, bool Features::* feature, std::string_view what) {
  if (device.attributes.features.*feature) return;
  throw make_error(Errc::unsupported, "device {} has no {}", device.attributes.name, what);
}

inline void check_limit(const device::Device& device, std::string_view name, std::uint32_t value,
                        std::uint32_t most) {
  if (value >= 1 && value <= most) return;
  throw make_error(Errc::invalid_argument, "{} on device {} is 1 to {}, not {}", name, device.attributes.name, most,
                   value);
}

inline void check_24_bits(std::string_view name, std::uint32_t value) {
  if (value > max_number) throw make_error(Errc::invalid_argument, "{} has 24 bits, so not {:#x}", name, value);
}

}  // namespace yonder::rdma
