// What only the library of `yonder run` asks of the soft device.
#pragma once

#include "yonder/rdma/engine.hpp"

namespace yonder::rdma {

/// Readable while the soft device has an event for `Engine::poll`. Unlike the engine's own descriptor it ignores
/// completions and needs no `arm`, so a thread can sleep on it and cost the others nothing. It relies on the
/// standby thread.
int event_descriptor_of(Engine& engine);

/// Where a request came in.
SocketAddress local_address_of(const Link& request);

}  // namespace yonder::rdma
