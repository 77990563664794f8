#include "bare_socket.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "cli/status.hpp"

namespace yonder::bench {
namespace {

using cli::checked;

sockaddr_in native(const Address& address) {
  const SocketAddress first = address.resolve().front();
  if (first.ipv6) throw cli::UsageError("give an IPv4 address");
  sockaddr_in result{AF_INET, htons(first.port), {}, {}};
  std::memcpy(&result.sin_addr, first.ip.data(), sizeof(result.sin_addr));
  return result;
}

Descriptor open_socket() { return {socket(AF_INET, SOCK_STREAM, 0), "cannot open a socket"}; }

template <class Call>
std::size_t until_ready(Call call) {
  for (;;) {
    const ssize_t moved = call();
    if (moved >= 0 || errno != EAGAIN) return static_cast<std::size_t>(checked(moved, "the connection failed"));
  }
}

/// Gives 0 at the end of the stream.
template <class Call>
std::size_t until_ready(SSL* tls, Call call) {
  std::size_t moved = 0;
  while (call(&moved) != 1) {
    if (!SSL_want_read(tls) && !SSL_want_write(tls)) return 0;
  }
  return moved;
}

unsigned fixed_key(unsigned char* key) {
  constexpr unsigned size = 32;
  std::memset(key, 1, size);
  return size;
}

}  // namespace

BareSocket::BareSocket(Descriptor socket, Waiting waiting)
    : socket_(std::move(socket)), flags_(waiting == Waiting::polled ? MSG_DONTWAIT : 0) {
  const int on = 1;
  checked(setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)), "cannot set TCP_NODELAY");
}

BareSocket BareSocket::connect(const Address& address, Waiting waiting) {
  Descriptor socket = open_socket();
  const sockaddr_in peer = native(address);
  checked(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&peer), sizeof(peer)), "cannot connect");
  return {std::move(socket), waiting};
}

BareSocket BareSocket::accept(const Address& address, Waiting waiting, const cli::ServerProcess::Ready& ready) {
  const Descriptor listener = open_socket();
  sockaddr_in local = native(address);
  socklen_t length = sizeof(local);
  checked(bind(listener.get(), reinterpret_cast<sockaddr*>(&local), length), "cannot bind");
  checked(listen(listener.get(), 1), "cannot listen");
  checked(getsockname(listener.get(), reinterpret_cast<sockaddr*>(&local), &length), "cannot learn the port");
  ready(Address{{}, address.host, ntohs(local.sin_port)}.to_string());
  return {{::accept(listener.get(), nullptr, nullptr), "cannot accept"}, waiting};
}

void BareSocket::start_tls(bool as_server) {
  const std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  tls_.reset(SSL_new(context.get()), SSL_free);
  SSL* tls = tls_.get();
  if (tls == nullptr) throw std::runtime_error("cannot set up TLS");
  SSL_set_min_proto_version(tls, TLS1_3_VERSION);
  SSL_set_ciphersuites(tls, TLS1_3_RFC_AES_128_GCM_SHA256);
  SSL_set_read_ahead(tls, 1);
  SSL_set_fd(tls, socket_.get());
  SSL_set_psk_server_callback(tls, [](SSL*, const char*, unsigned char* key, unsigned) { return fixed_key(key); });
  SSL_set_psk_client_callback(tls, [](SSL*, const char*, char* identity, unsigned, unsigned char* key, unsigned) {
    std::memcpy(identity, "bare", sizeof("bare"));
    return fixed_key(key);
  });
  if ((as_server ? SSL_accept(tls) : SSL_connect(tls)) != 1) throw std::runtime_error("the TLS handshake failed");
  if (flags_ != 0) checked(fcntl(socket_.get(), F_SETFL, O_NONBLOCK), "cannot poll the socket");
}

void BareSocket::send_all(std::span<const std::byte> bytes) const {
  if (tls_) {
    const auto write = [&](std::size_t* moved) {
      return SSL_write_ex(tls_.get(), bytes.data(), bytes.size(), moved);
    };
    if (until_ready(tls_.get(), write) != bytes.size()) throw std::runtime_error("the connection failed");
    return;
  }
  while (!bytes.empty()) {
    bytes = bytes.subspan(
        until_ready([&] { return send(socket_.get(), bytes.data(), bytes.size(), flags_ | MSG_NOSIGNAL); }));
  }
}

std::size_t BareSocket::receive_some(std::span<std::byte> room) const {
  const auto read = [&](std::size_t* moved) { return SSL_read_ex(tls_.get(), room.data(), room.size(), moved); };
  if (tls_) return until_ready(tls_.get(), read);
  return until_ready([&] { return recv(socket_.get(), room.data(), room.size(), flags_); });
}

void BareSocket::receive_all(std::span<std::byte> room) const {
  while (!room.empty()) {
    const std::size_t got = receive_some(room);
    if (got == 0) throw std::runtime_error("the peer closed the connection");
    room = room.subspan(got);
  }
}

}  // namespace yonder::bench
