#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "yonder/detail/export.hpp"

namespace yonder {

/// In order of preference.
enum class Transport : std::uint8_t { shm, verbs, iwarp };

YONDER_API std::string_view to_string(Transport transport) noexcept;
/// Letter case is ignored.
YONDER_API std::optional<Transport> parse_transport(std::string_view name) noexcept;

/// A numeric IP address and a port.
struct YONDER_API SocketAddress {
  std::array<std::uint8_t, 16> ip{};  ///< In network order; IPv4 uses the first four bytes.
  std::uint32_t scope = 0;            ///< The interface of a link-local IPv6 address.
  std::uint16_t port = 0;
  bool ipv6 = false;

  [[nodiscard]] bool is_wildcard() const noexcept;
  /// The address without the port, and without brackets.
  [[nodiscard]] std::string host() const;
  /// `127.0.0.1:7471` or `[::1]:7471`.
  [[nodiscard]] std::string to_string() const;

  bool operator==(const SocketAddress&) const = default;
};

/// An address as users write it: `[transport://]host:port`, or `shm:///path/to/socket`.
struct YONDER_API Address {
  std::optional<Transport> transport;  ///< Set if the address pins one.
  std::string host;                    ///< Empty for every interface.
  std::uint16_t port = 0;
  std::string path{};  ///< Of a socket file, which takes the place of the host and port.

  /// The port may be a service name, and may be left out if there is a default. Throws `invalid_argument`.
  static Address parse(std::string_view text, std::optional<std::uint16_t> default_port = {});

  /// Every address of the host; an empty host gives the IPv6 wildcard, which covers IPv4 too. Blocks on the
  /// name service unless the host is numeric. Throws `name_not_found`, or for a path `invalid_argument`.
  [[nodiscard]] std::vector<SocketAddress> resolve() const;
  [[nodiscard]] std::string to_string() const;

  bool operator==(const Address&) const = default;
};

}  // namespace yonder
