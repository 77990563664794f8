#pragma once

#include "soft/queues/wire.hpp"

namespace yonder::soft::iwarp {

/// A TCP connection, then TLS if there is a key, then an exchange of MPA start-up frames.
extern const Protocol protocol;

}  // namespace yonder::soft::iwarp
