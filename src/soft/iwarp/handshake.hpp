#pragma once

#include "soft/queues/wire.hpp"

namespace yonder::soft::iwarp {

/// A TCP connection, then an exchange of MPA start-up frames.
extern const Protocol protocol;

}  // namespace yonder::soft::iwarp
