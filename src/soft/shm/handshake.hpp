#pragma once

#include "soft/queues/wire.hpp"

namespace yonder::soft::shm {

/// Peers connect through an abstract Unix socket named after the address, which leaves nothing behind and is
/// private to a network namespace, or else through a socket file.
extern const Protocol protocol;

}  // namespace yonder::soft::shm
