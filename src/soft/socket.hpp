#pragma once

#include "base/descriptor.hpp"
#include "yonder/address.hpp"

namespace yonder::soft {

Descriptor open_socket(int family, int type);
void set_option(const Descriptor& socket, int level, int name, int value) noexcept;
SocketAddress local_address_of(const Descriptor& socket) noexcept;

/// A TCP socket bound for listening. The IPv6 wildcard covers IPv4 too, and stands for it on a host without IPv6.
Descriptor bind_port(const SocketAddress& address);
void start_listening(const Descriptor& socket);

}  // namespace yonder::soft
