#pragma once

#include <memory>

#include "soft/wire.hpp"

namespace yonder::soft {

std::shared_ptr<device::Listener> create_listener(std::shared_ptr<Reactor> reactor, const Protocol& protocol,
                                                  const SocketAddress& address, std::uint64_t tag,
                                                  const rdma::ListenOptions& options);

}  // namespace yonder::soft
