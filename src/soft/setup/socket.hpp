#pragma once

#include <sys/socket.h>

#include "base/descriptor.hpp"
#include "yonder/address.hpp"

namespace yonder::soft {

Descriptor open_socket(int family, int type);
void set_option(const Descriptor& socket, int level, int name, int value) noexcept;
SocketAddress local_address_of(const Descriptor& socket) noexcept;
SocketAddress peer_address_of(const Descriptor& socket) noexcept;

/// Whether the peer has closed its side, or there is no socket.
bool hung_up(const Descriptor& socket) noexcept;
/// Makes closing it a reset, if its FIN would have to wait behind bytes that have not left.
void reset_if_backed_up(const Descriptor& socket) noexcept;

/// A socket bound for listening. The IPv6 wildcard covers IPv4 too, and stands for it on a host without IPv6.
Descriptor bind_port(const SocketAddress& address, int type = SOCK_STREAM);
void start_listening(const Descriptor& socket);

}  // namespace yonder::soft
