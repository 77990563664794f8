#pragma once

#include <sys/socket.h>

#include <optional>
#include <vector>

#include "yonder/address.hpp"

namespace yonder {

/// A SocketAddress as system calls take it.
struct NativeAddress {
  sockaddr_storage storage{};
  socklen_t length = sizeof(storage);

  NativeAddress() = default;
  explicit NativeAddress(const SocketAddress& address) noexcept;
  [[nodiscard]] sockaddr* get() noexcept { return reinterpret_cast<sockaddr*>(&storage); }
};

/// An IPv4 address mapped into IPv6 becomes plain IPv4.
SocketAddress from_native(const sockaddr* address) noexcept;

inline bool is_loopback(const SocketAddress& address) noexcept {
  constexpr decltype(address.ip) ipv6_loopback{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};
  return address.ipv6 ? address.ip == ipv6_loopback : address.ip[0] == 127;
}

/// Nothing if the host is a name. It never blocks. Throws if a link-local address has a wrong zone.
std::optional<std::vector<SocketAddress>> resolve_numeric(const Address& address);
/// Drops link-local addresses that have no zone, and throws if that leaves none.
std::vector<SocketAddress> usable_for_sockets(std::vector<SocketAddress> found);

/// What stands for both ends of a connection through a socket file, wherever an IP address is asked for.
inline constexpr SocketAddress address_of_socket_file{.ip = {127, 0, 0, 1}};

/// As the scope of a soft listener's IPv6 wildcard address, it leaves IPv4 out. The kernel ignores such a scope.
inline constexpr std::uint32_t scope_without_ipv4 = 0xffff'ffff;

/// The range that a reserved source port is taken from, from the top down.
inline constexpr std::uint16_t lowest_reserved_port = 665;
inline constexpr std::uint16_t highest_reserved_port = 1023;

}  // namespace yonder
