#include "soft/udp/sockets.hpp"

#include <net/if.h>
#include <netinet/in.h>
#include <netinet/udp.h>

#include <cstring>

#include "base/errors.hpp"
#include "base/socket_address.hpp"
#include "soft/setup/socket.hpp"

namespace yonder::soft::udp {
namespace {

/// The kernel lowers it to net.core.rmem_max.
constexpr int wanted_receive_buffer = 4 << 20;

ip_mreqn ipv4_request(const Egress& egress, const SocketAddress& group) noexcept {
  ip_mreqn request{};
  std::memcpy(&request.imr_multiaddr, group.ip.data(), sizeof(in_addr));
  if (const SocketAddress own = egress.gid.address(); !own.ipv6) {
    std::memcpy(&request.imr_address, own.ip.data(), sizeof(in_addr));
  }
  request.imr_ifindex = static_cast<int>(if_nametoindex(egress.interface.c_str()));
  return request;
}

}  // namespace

Descriptor open_own_socket(const Egress& egress) {
  Descriptor socket = bind_port(egress.listening, SOCK_DGRAM);
  set_option(socket, SOL_SOCKET, SO_RCVBUF, wanted_receive_buffer);
  // Those of a family that the socket does not have fail, and are not needed.
  const ip_mreqn way = ipv4_request(egress, {});
  setsockopt(socket.get(), IPPROTO_IP, IP_MULTICAST_IF, &way, sizeof(way));
  set_option(socket, IPPROTO_IP, IP_MULTICAST_TTL, egress.hop_limit);
  set_option(socket, IPPROTO_IPV6, IPV6_MULTICAST_IF, way.imr_ifindex);
  set_option(socket, IPPROTO_IPV6, IPV6_MULTICAST_HOPS, egress.hop_limit);
  return socket;
}

Descriptor open_group_socket(const Egress& egress, const rdma::Gid& group) {
  SocketAddress address = group_address(egress, group);
  const ip_mreqn ipv4 = ipv4_request(egress, address);
  ipv6_mreq ipv6{{}, static_cast<unsigned>(ipv4.imr_ifindex)};
  std::memcpy(&ipv6.ipv6mr_multiaddr, address.ip.data(), sizeof(in6_addr));
  if (address.ipv6) address.scope = ipv6.ipv6mr_interface;

  Descriptor socket = open_socket(address.ipv6 ? AF_INET6 : AF_INET, SOCK_DGRAM);
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  set_option(socket, SOL_SOCKET, SO_RCVBUF, wanted_receive_buffer);
  // Else it would also get the group's packets from interfaces on which only other sockets have joined.
  set_option(socket, IPPROTO_IP, IP_MULTICAST_ALL, 0);
  NativeAddress native(address);
  if (bind(socket.get(), native.get(), native.length) != 0 ||
      (address.ipv6 ? setsockopt(socket.get(), IPPROTO_IPV6, IPV6_JOIN_GROUP, &ipv6, sizeof(ipv6))
                    : setsockopt(socket.get(), IPPROTO_IP, IP_ADD_MEMBERSHIP, &ipv4, sizeof(ipv4))) != 0) {
    const int number = errno;
    throw system_error(fmt::format("cannot join group {} on {}", address.to_string(), egress.interface), number);
  }
  return socket;
}

SocketAddress group_address(const Egress& egress, const rdma::Gid& group) noexcept {
  SocketAddress address = group.address();
  if (address.ipv6 && !egress.gid.address().ipv6) {
    std::uint32_t hash = 0;
    for (const std::uint8_t byte : group.bytes) hash = hash * 31 + byte;
    // The scope of one organisation: RFC 2365, 6.2.
    address = {.ip = {239, static_cast<std::uint8_t>(192 + (hash >> 16) % 4), static_cast<std::uint8_t>(hash >> 8),
                      static_cast<std::uint8_t>(hash)}};
  }
  address.port = multicast_port;
  return address;
}

bool can_segment(const Descriptor& socket) noexcept {
  int size = 0;
  socklen_t length = sizeof(size);
  return getsockopt(socket.get(), SOL_UDP, UDP_SEGMENT, &size, &length) == 0;
}

}  // namespace yonder::soft::udp
