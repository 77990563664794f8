#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/errors.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"

namespace yonder {
namespace {

constexpr std::array<std::string_view, 3> transport_names{"shm", "verbs", "iwarp"};
constexpr std::size_t longest_address = 320;  // A name has at most 253 letters (RFC 1035, 2.3.4).

/// Returns getaddrinfo's status.
int look_up(const char* host, const char* service, int flags, std::vector<SocketAddress>& found) {
  addrinfo hints{};
  hints.ai_flags = flags;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* list = nullptr;
  const int status = getaddrinfo(host, service, &hints, &list);
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list, freeaddrinfo);
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    const SocketAddress address = from_native(entry->ai_addr);
    if (std::find(found.begin(), found.end(), address) == found.end()) found.push_back(address);
  }
  return status;
}

bool made_of(std::string_view text, std::string_view punctuation) {
  return std::all_of(text.begin(), text.end(), [&](char letter) {
    return (letter >= '0' && letter <= '9') || (letter >= 'a' && letter <= 'z') ||
           (letter >= 'A' && letter <= 'Z') || punctuation.find(letter) != std::string_view::npos;
  });
}

std::optional<std::uint16_t> parse_port(std::string_view text) {
  if (text.find_first_not_of("-0123456789") == std::string_view::npos) return parse_number<std::uint16_t>(text);
  std::vector<SocketAddress> found;
  if (!made_of(text, "-_") || look_up(nullptr, std::string(text).c_str(), 0, found) != 0) return {};
  return found.front().port;
}

bool is_ipv6_literal(std::string_view host) {
  in6_addr parsed{};
  return made_of(host, ":.%-_") && inet_pton(AF_INET6, std::string(take_until(host, '%')).c_str(), &parsed) == 1;
}

/// The kernel takes fe80::/10 only with an interface.
bool lacks_zone(const SocketAddress& address) noexcept {
  return address.ipv6 && address.ip[0] == 0xfe && (address.ip[1] & 0xc0) == 0x80 && address.scope == 0;
}

std::string join(std::string_view host, std::uint16_t port) {
  if (host.find(':') != std::string_view::npos) return fmt::format("[{}]:{}", host, port);
  return fmt::format("{}:{}", host, port);
}

}  // namespace

std::string_view to_string(Transport transport) noexcept {
  return transport_names[static_cast<std::size_t>(transport)];
}

std::optional<Transport> parse_transport(std::string_view name) noexcept {
  const auto index = find_name(transport_names, name);
  if (!index) return {};
  return static_cast<Transport>(*index);
}

bool SocketAddress::is_wildcard() const noexcept { return ip == decltype(ip){}; }

std::string SocketAddress::host() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(ipv6 ? AF_INET6 : AF_INET, ip.data(), text.data(), text.size());
  return scope == 0 ? std::string(text.data()) : fmt::format("{}%{}", text.data(), scope);
}

std::string SocketAddress::to_string() const { return join(host(), port); }

NativeAddress::NativeAddress(const SocketAddress& address) noexcept {
  if (address.ipv6) {
    sockaddr_in6 native{AF_INET6, htons(address.port), 0, {}, address.scope};
    std::memcpy(&native.sin6_addr, address.ip.data(), sizeof(native.sin6_addr));
    std::memcpy(&storage, &native, length = sizeof(native));
  } else {
    sockaddr_in native{AF_INET, htons(address.port), {}, {}};
    std::memcpy(&native.sin_addr, address.ip.data(), sizeof(native.sin_addr));
    std::memcpy(&storage, &native, length = sizeof(native));
  }
}

SocketAddress from_native(const sockaddr* address) noexcept {
  SocketAddress result;
  if (address->sa_family == AF_INET) {
    sockaddr_in native{};
    std::memcpy(&native, address, sizeof(native));
    std::memcpy(result.ip.data(), &native.sin_addr, 4);
    result.port = ntohs(native.sin_port);
  } else if (address->sa_family == AF_INET6) {
    sockaddr_in6 native{};
    std::memcpy(&native, address, sizeof(native));
    result.ipv6 = !IN6_IS_ADDR_V4MAPPED(&native.sin6_addr);
    std::memcpy(result.ip.data(), &native.sin6_addr.s6_addr[result.ipv6 ? 0 : 12], result.ipv6 ? 16 : 4);
    result.scope = result.ipv6 ? native.sin6_scope_id : 0;
    result.port = ntohs(native.sin6_port);
  }
  return result;
}

Address Address::parse(std::string_view text, std::optional<std::uint16_t> default_port) {
  const auto malformed = [&](std::string_view why) {
    return make_error(Errc::invalid_argument, "malformed address '{}': {}",
                      printable(text.substr(0, longest_address)), why);
  };
  if (text.size() > longest_address) throw malformed("it is too long");

  Address address;
  std::string_view rest = trim(text);
  if (const std::size_t end = rest.find("://"); end != std::string_view::npos) {
    address.transport = parse_transport(rest.substr(0, end));
    if (!address.transport) throw malformed("the transport must be shm, iwarp or verbs");
    rest.remove_prefix(end + 3);
  }
  if (rest.empty()) throw malformed("write it as host:port");

  if (rest.front() == '/') {
    if (address.transport != Transport::shm) throw malformed("write a socket's path as shm:///path");
    if (rest.size() >= sizeof(sockaddr_un::sun_path)) throw malformed("a socket's path has at most 107 bytes");
    if (rest.back() == '/') throw malformed("the path must name the socket, not its folder");
    if (std::ranges::any_of(rest, [](unsigned char letter) { return letter < ' ' || letter == 0x7f; }))
      throw malformed("the path has a control character");
    address.path = rest;
    return address;
  }
  if (address.transport == Transport::shm && rest.find('/') != std::string_view::npos)
    throw malformed("a socket's path must be absolute, as in shm:///run/service.sock");

  if (rest.front() == '[') {
    const std::size_t end = rest.find(']');
    if (end == std::string_view::npos) throw malformed("the closing bracket is missing");
    address.host = rest.substr(1, end - 1);
    if (!is_ipv6_literal(address.host)) throw malformed("brackets must hold an IPv6 address");
    rest.remove_prefix(end + 1);
  } else {
    if (std::count(rest.begin(), rest.end(), ':') > 1) throw malformed("write an IPv6 address as [::1]:port");
    address.host = rest.substr(0, rest.find(':'));
    if (!made_of(address.host, ".-_")) throw malformed("a host has only letters, digits, '.', '-' and '_'");
    rest.remove_prefix(address.host.size());
  }

  if (rest.empty() && default_port) {
    address.port = *default_port;
    return address;
  }
  if (rest.size() < 2 || rest.front() != ':') throw malformed("the port is missing; write it as host:port");
  const auto port = parse_port(rest.substr(1));
  if (!port) throw malformed("the port must be a number from 0 to 65535, or a known service name");
  address.port = *port;
  return address;
}

std::optional<std::vector<SocketAddress>> resolve_numeric(const Address& address) {
  std::vector<SocketAddress> found;
  const std::string host = address.host.empty() ? "::" : address.host;
  if (look_up(host.c_str(), std::to_string(address.port).c_str(), AI_NUMERICHOST, found) != 0) {
    const std::size_t zone = host.find('%');
    if (zone == std::string::npos || !is_ipv6_literal(host)) return {};
    throw make_error(
        Errc::name_not_found,
        "cannot resolve '{}': a zone goes with a link-local address, and names an interface of this host", host);
  }
  return found;
}

std::vector<SocketAddress> usable_for_sockets(std::vector<SocketAddress> found) {
  if (std::all_of(found.begin(), found.end(), lacks_zone)) {
    throw make_error(Errc::invalid_argument,
                     "{0} is link-local, and needs a zone; add the interface, as in [{0}%eth0]:{1}",
                     found.front().host(), found.front().port);
  }
  std::erase_if(found, lacks_zone);
  return found;
}

std::vector<SocketAddress> Address::resolve() const {
  if (!path.empty()) throw make_error(Errc::invalid_argument, "{} has no IP address", printable(to_string()));
  if (auto numeric = resolve_numeric(*this)) return std::move(*numeric);
  std::vector<SocketAddress> found;
  const int status = look_up(host.c_str(), std::to_string(port).c_str(), 0, found);
  const int number = errno;
  if (status == EAI_SYSTEM) throw system_error(fmt::format("cannot resolve '{}'", printable(host)), number);
  if (status != 0) {
    throw make_error(Errc::name_not_found, "cannot resolve '{}': {}; check the name, or use a numeric address",
                     printable(host), gai_strerror(status));
  }
  return found;
}

std::string Address::to_string() const {
  if (!transport) return join(host, port);
  return fmt::format("{}://{}", yonder::to_string(*transport), path.empty() ? join(host, port) : path);
}

}  // namespace yonder
