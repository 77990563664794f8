#pragma once

#include <cstdint>
#include <string_view>

#include "yonder/detail/export.hpp"

namespace yonder {

enum class State : std::uint8_t {
  init,
  listening,
  address_resolved,
  route_resolved,
  connect_request,
  connected,
  flushing,  ///< One side has asked to close, and started operations are finishing.
  closing,   ///< Everything is sent, and the two ends are parting.
  closed,
  error,
};

YONDER_API std::string_view to_string(State state) noexcept;

}  // namespace yonder
