#pragma once

#include <cstdint>

namespace yonder {

/// Rights to memory. `read`, `write` and `atomic` are what a peer may do.
enum class Access : std::uint8_t {
  none = 0,
  read = 1,
  write = 2,
  atomic = 4,
  local_write = 8,  ///< Queues only: receives and reads may land here. `write` and `atomic` imply it.
};

constexpr Access operator|(Access left, Access right) noexcept {
  return static_cast<Access>(static_cast<unsigned>(left) | static_cast<unsigned>(right));
}

constexpr Access operator&(Access left, Access right) noexcept {
  return static_cast<Access>(static_cast<unsigned>(left) & static_cast<unsigned>(right));
}

/// Whether `held` includes every right in `wanted`.
constexpr bool allows(Access held, Access wanted) noexcept { return (held & wanted) == wanted; }

}  // namespace yonder
