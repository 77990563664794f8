// How the libraries above connections read a shm peer's memory in place. Not for use by programs.
#pragma once

#include <cstddef>
#include <memory>

#include "yonder/connection.hpp"

namespace yonder::detail {

/// The first byte of pool memory that a shm peer has granted for reading, or null on another transport or for a bad
/// key. The key is checked only now. The bytes stay mapped while the pointer lives, but once the grant has ended
/// they may be anything.
std::shared_ptr<const std::byte> view_of_peer(const Connection& connection, const Remote& remote);

}  // namespace yonder::detail
