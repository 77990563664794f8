#include "device/routing_header.hpp"

#include <netinet/in.h>

namespace yonder::device {
namespace {

// RFC 791, 3.1, and RFC 8200, 3.
constexpr std::size_t ipv4_size = 20;
constexpr std::size_t ipv4_start = rdma::routing_header_size - ipv4_size;
constexpr std::uint8_t ipv4_first_byte = 0x45;
constexpr std::size_t ipv4_checksum_at = 10;
constexpr std::size_t ipv4_source_at = 12;
constexpr std::size_t ipv6_source_at = 8;
constexpr std::uint8_t usual_hop_limit = 64;

/// 0 for a header whose checksum is right (RFC 1071).
std::uint16_t ipv4_checksum(const std::byte* header) noexcept {
  Reader reader(header);
  std::uint32_t sum = 0;
  for (std::size_t i = 0; i < ipv4_size / 2; ++i) sum += reader.get<std::uint16_t>();
  sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<std::uint16_t>(~(sum + (sum >> 16)));
}

}  // namespace

RoutingHeader make_routing_header(const rdma::Gid& source, const rdma::Gid& destination,
                                  std::uint16_t length) noexcept {
  RoutingHeader header{};
  const Bytes from = std::as_bytes(std::span(source.bytes));
  const Bytes to = std::as_bytes(std::span(destination.bytes));
  if (source.address().ipv6 || destination.address().ipv6) {
    Writer writer(header.data());
    writer.put<4>(6U << 28).put<2>(length).put<1>(IPPROTO_UDP).put<1>(usual_hop_limit).put(from).put(to);
    return header;
  }
  Writer writer(&header[ipv4_start]);
  writer.put<1>(ipv4_first_byte).put<1>(0).put<2>(ipv4_size + length).put<4>(0);
  writer.put<1>(usual_hop_limit).put<1>(IPPROTO_UDP).put<2>(0).put(from.last(4)).put(to.last(4));
  Writer(&header[ipv4_start + ipv4_checksum_at]).put<2>(ipv4_checksum(&header[ipv4_start]));
  return header;
}

rdma::Gid source_of(std::span<const std::byte, rdma::routing_header_size> header) noexcept {
  // The bytes in front of an IPv4 header are undefined, and may look like the start of the other kind.
  const bool ipv4 = (header[0] >> 4) != std::byte{6} ||
                    (header[ipv4_start] == std::byte{ipv4_first_byte} && ipv4_checksum(&header[ipv4_start]) == 0);
  SocketAddress source{.ipv6 = !ipv4};
  std::memcpy(source.ip.data(), &header[ipv4 ? ipv4_start + ipv4_source_at : ipv6_source_at], ipv4 ? 4 : 16);
  return rdma::Gid::of(source);
}

}  // namespace yonder::device
