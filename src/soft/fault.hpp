#pragma once

#include <cerrno>
#include <cstdint>
#include <string_view>

#include "yonder/error.hpp"

namespace yonder::soft {

/// Why a queue pair refuses a request. The shm wire carries these numbers, so new ones go at the end.
enum class Fault : std::uint8_t {
  none,
  bad_key,
  out_of_bounds,
  no_right,
  bad_request,
  no_receive,
  too_long,
  local,
  bad_crc,
  bad_version,
  bad_opcode,
  bad_queue,
  bad_sequence,
  bad_offset,
  cannot_invalidate,
  unknown,
};

/// The native status of `Fault::local`, which tells it from other ways to lose a peer.
inline constexpr int failed_at_target = EREMOTEIO;

/// The error of the side whose request was refused, and of the side that refused it.
Error refused_by_peer(Fault fault, int native = 0) noexcept;
Error refused_here(Fault fault) noexcept;
/// A request's own memory is not registered.
Error bad_local_memory() noexcept;

}  // namespace yonder::soft
