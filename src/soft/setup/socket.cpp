#include "soft/setup/socket.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "base/errors.hpp"
#include "base/socket_address.hpp"

namespace yonder::soft {

Descriptor open_socket(int family, int type) {
  return {socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "cannot open a socket"};
}

void set_option(const Descriptor& socket, int level, int name, int value) noexcept {
  setsockopt(socket.get(), level, name, &value, sizeof(value));
}

SocketAddress local_address_of(const Descriptor& socket) noexcept {
  NativeAddress native;
  getsockname(socket.get(), native.get(), &native.length);
  return from_native(native.get());
}

SocketAddress peer_address_of(const Descriptor& socket) noexcept {
  NativeAddress native;
  getpeername(socket.get(), native.get(), &native.length);
  return from_native(native.get());
}

bool hung_up(const Descriptor& socket) noexcept {
  pollfd watched{socket.get(), POLLRDHUP, 0};
  return !socket || poll(&watched, 1, 0) > 0;
}

void reset_if_backed_up(const Descriptor& socket) noexcept {
  int unsent = 0;
  ioctl(socket.get(), SIOCOUTQNSD, &unsent);
  const linger at_once{1, 0};
  if (unsent > 0) setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
}

Descriptor bind_port(const SocketAddress& address, int type) {
  SocketAddress usable = address;
  Descriptor socket;
  try {
    socket = open_socket(address.ipv6 ? AF_INET6 : AF_INET, type);
  } catch (const Error& error) {
    if (error.native() != EAFNOSUPPORT || !address.is_wildcard() || address.scope == scope_without_ipv4) throw;
    usable.ipv6 = false;
    socket = open_socket(AF_INET, type);
  }
  if (usable.ipv6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, address.scope == scope_without_ipv4 ? 1 : 0);
  // A restarted server need not wait out TIME_WAIT. UDP would share the port.
  if (type == SOCK_STREAM) set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  NativeAddress native(usable);
  if (bind(socket.get(), native.get(), native.length) != 0) throw system_error("cannot bind the port");
  return socket;
}

void start_listening(const Descriptor& socket) {
  if (listen(socket.get(), SOMAXCONN) != 0) throw system_error("cannot listen on the port");
}

}  // namespace yonder::soft
