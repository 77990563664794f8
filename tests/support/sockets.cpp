#include "support/sockets.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <memory>

#include "support/environment.hpp"
#include "support/resources.hpp"

namespace yonder::test {
namespace {

/// A socket that is connected to a port of the host, or for port 0 bound to a free one.
File open_socket(std::uint16_t port) {
  addrinfo wanted{};
  wanted.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  addrinfo* found = nullptr;
  if (getaddrinfo(host_address().host().c_str(), std::to_string(port).c_str(), &wanted, &found) != 0) {
    throw std::runtime_error("the host under test has no address");
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address(found, freeaddrinfo);
  File opened(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  // Accepted sockets inherit it.
  const int yes = 1;
  must(setsockopt(opened.get(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes), "setsockopt");
  if (port == 0) {
    must(bind(opened.get(), address->ai_addr, address->ai_addrlen), "bind");
  } else {
    must(connect(opened.get(), address->ai_addr, address->ai_addrlen), "connect");
  }
  return opened;
}

}  // namespace

std::uint16_t port_in(std::string_view address) { return Address::parse(address).port; }

std::uint16_t port_of(const File& socket) {
  // Both families keep the port in the same place.
  sockaddr_in6 address{};
  socklen_t size = sizeof address;
  must(getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
  return ntohs(address.sin6_port);
}

File tcp_bound() { return open_socket(0); }

File tcp_listener() {
  File listener = tcp_bound();
  must(listen(listener.get(), 16), "listen");
  return listener;
}

File tcp_accept(const File& listener) {
  return {accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept"};
}

File tcp_connect(std::uint16_t port) { return open_socket(port); }

std::string own_listening_address() {
  for (const std::string& name : entries_of("/proc/self/fd")) {
    const int descriptor = std::stoi(name);
    int listening = 0;
    socklen_t size = sizeof listening;
    if (descriptor <= STDERR_FILENO) continue;
    if (getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) != 0 || listening == 0) continue;
    int type = 0;
    must(getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &size), "getsockopt");
    sockaddr_storage address{};
    size = sizeof address;
    must(getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
    return static_cast<char>(type) + std::string(reinterpret_cast<const char*>(&address), size);
  }
  throw std::logic_error("this process does not listen");
}

File connect_silently(std::string_view address) {
  sockaddr_storage native{};
  std::memcpy(&native, &address[1], address.size() - 1);
  File opened(socket(native.ss_family, address[0] | SOCK_CLOEXEC, 0), "socket");
  must(connect(opened.get(), reinterpret_cast<sockaddr*>(&native), static_cast<socklen_t>(address.size() - 1)),
       "connect");
  return opened;
}

bool send_all(const File& socket, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) bytes = bytes.subspan(static_cast<std::size_t>(sent));
  }
  return true;
}

bool has_hung_up(const File& socket) {
  std::array<char, 4096> ignored{};
  for (;;) {
    const ssize_t got = recv(socket.get(), ignored.data(), ignored.size(), MSG_DONTWAIT);
    if (got <= 0) return got == 0 || errno != EAGAIN;
  }
}

}  // namespace yonder::test
