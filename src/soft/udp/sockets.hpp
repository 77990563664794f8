#pragma once

#include "base/descriptor.hpp"
#include "soft/setup/port.hpp"

namespace yonder::soft::udp {

/// Every group uses this UDP port.
inline constexpr std::uint16_t multicast_port = 7472;

/// A queue pair's own socket, on a free port. It sends to groups through the egress's interface.
Descriptor open_own_socket(const Egress& egress);
/// A socket that gets what is sent to the group, until it is closed.
Descriptor open_group_socket(const Egress& egress, const rdma::Gid& group);
/// The IP group that carries a GID. From an IPv4 address, one that is not IPv4 is hashed into 239.192.0.0/14.
SocketAddress group_address(const Egress& egress, const rdma::Gid& group) noexcept;
/// Whether the kernel cuts a long send into packets, as Linux does from 4.18 on.
bool can_segment(const Descriptor& socket) noexcept;

}  // namespace yonder::soft::udp
