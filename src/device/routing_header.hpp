// The 40 bytes in front of a received datagram: InfiniBand's global route header, which has the layout of an IPv6
// header, or for RoCE v2 over IPv4 an IPv4 header in the last 20 bytes.
#pragma once

#include "base/bytes.hpp"
#include "yonder/rdma/datagram.hpp"

namespace yonder::device {

using RoutingHeader = std::array<std::byte, rdma::routing_header_size>;

/// As RoCE v2 would have it, for a UDP packet of `length` bytes.
RoutingHeader make_routing_header(const rdma::Gid& source, const rdma::Gid& destination,
                                  std::uint16_t length) noexcept;
rdma::Gid source_of(std::span<const std::byte, rdma::routing_header_size> header) noexcept;

}  // namespace yonder::device
