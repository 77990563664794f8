// The soft device's one port. Its GIDs are the host's IP addresses, and a queue pair's number holds the rest of its
// address: a TCP or UDP port in the upper 16 bits, and a slot in the lower 8.
#pragma once

#include "yonder/error.hpp"
#include "yonder/rdma/attributes.hpp"
#include "yonder/rdma/endpoint.hpp"

namespace yonder::soft {

inline constexpr std::uint32_t port_mtu = 4096;

/// Numbers below this port's belong to queue pairs that have a link, and lead nowhere.
inline constexpr std::uint16_t lowest_port = 1024;
/// A datagram queue pair has a UDP port to itself.
inline constexpr std::uint32_t datagram_slot = 0;
/// Connected ones share a TCP port, in slots from 1. Slot 255 could make the multicast number.
inline constexpr std::uint32_t last_slot = 254;

constexpr std::uint32_t number_at(std::uint16_t port, std::uint32_t slot) noexcept {
  return std::uint32_t{port} << 8 | slot;
}
constexpr std::uint16_t port_of(std::uint32_t number) noexcept { return static_cast<std::uint16_t>(number >> 8); }
constexpr std::uint32_t slot_of(std::uint32_t number) noexcept { return number & 0xff; }

/// How often a port that the kernel offers may turn out to be taken, and the error after that.
inline constexpr int port_attempts = 64;
Error no_free_port() noexcept;
void require_usable_port(std::uint16_t port);

rdma::PortAttributes describe_port();

/// Throws if the path asks for a port or LID that is not there.
void check_port(const rdma::Path& path);

/// The local address and interface that a `Path` chooses.
struct Egress {
  explicit Egress(const rdma::Path& path);

  rdma::Gid gid;
  SocketAddress listening;  ///< The GID's address, or the wildcard.
  std::string interface;
  std::uint8_t hop_limit;
};

/// Where a queue pair listens. A GID of zeros, which programs use inside one subnet, stands for this host.
SocketAddress locate(const rdma::Gid& gid, std::uint32_t number) noexcept;

}  // namespace yonder::soft
