#include <arpa/inet.h>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "yonder/ninep/server.hpp"

namespace yonder::ninep {

Network Network::parse(std::string_view text) {
  std::string_view rest = trim(text);
  const bool has_length = rest.find('/') != std::string_view::npos;
  const std::string host(take_until(rest, '/'));
  SocketAddress address{.ipv6 = host.find(':') != std::string::npos};
  const std::uint8_t bits = address.ipv6 ? 128 : 32;
  const std::optional<std::uint8_t> length = has_length ? parse_number<std::uint8_t>(rest) : bits;
  if (!length || *length > bits || host.find('\0') != std::string::npos ||
      inet_pton(address.ipv6 ? AF_INET6 : AF_INET, host.c_str(), address.ip.data()) != 1) {
    throw make_error(Errc::invalid_argument, "'{}' is not a network like 192.0.2.0/24 or 2001:db8::/32",
                     printable(text));
  }
  return {address, *length};
}

bool Network::contains(const SocketAddress& peer) const noexcept {
  if (peer.ipv6 != address.ipv6) return false;
  for (std::size_t bit = 0; bit < std::min<std::size_t>(prefix_length, 8 * peer.ip.size()); ++bit) {
    if (((peer.ip[bit / 8] ^ address.ip[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
  }
  return true;
}

}  // namespace yonder::ninep
