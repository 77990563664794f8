#pragma once

#include <functional>
#include <memory>

#include "soft/queues/wire.hpp"

namespace yonder::soft {

/// Gets each request once it is whole. It may throw to drop it.
using TakeRequest = std::function<void(const std::shared_ptr<Request>&)>;

/// The caller holds the reactor's lock.
std::unique_ptr<Source> create_acceptor(Reactor& reactor, const Protocol& protocol, ListeningSocket listening,
                                        const rdma::ListenOptions& options, TakeRequest take);

std::shared_ptr<device::Listener> create_listener(std::shared_ptr<Reactor> reactor, const Protocol& protocol,
                                                  const SocketAddress& address, std::uint64_t tag,
                                                  const rdma::ListenOptions& options);

}  // namespace yonder::soft
