#include "rdma/soft_extras.hpp"

#include "rdma/engine_state.hpp"
#include "rdma/internals.hpp"
#include "soft/soft.hpp"

namespace yonder::rdma {

int event_descriptor_of(Engine& engine) { return soft::event_descriptor_of(Internals::live(engine)->part(true)); }

SocketAddress local_address_of(const Link& request) { return soft::local_address_of(*Internals::live(request)); }

}  // namespace yonder::rdma
