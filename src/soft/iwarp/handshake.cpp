#include "soft/iwarp/handshake.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/errors.hpp"
#include "base/socket_address.hpp"
#include "soft/iwarp/wire.hpp"
#include "soft/setup/socket.hpp"

namespace yonder::soft::iwarp {
namespace {

void tune(const Descriptor& socket) noexcept {
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  // Plain mode and bare queues have no keepalive of their own. This notices a dead link within a minute.
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 5);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, 5);
}

/// A new socket always has room for one start-up frame.
void send_frame(const Descriptor& socket, const StartFrame& frame) {
  const std::vector<std::byte> bytes = frame.encode();
  if (send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT | MSG_EOR) != std::ssize(bytes)) {
    throw system_error("cannot send the MPA handshake");
  }
}

/// Never reads past the frame, since the peer may send data right behind it.
std::optional<StartFrame> read_frame(const Descriptor& socket, std::vector<std::byte>& so_far, bool reply) {
  while (const std::size_t missing = StartFrame::missing(so_far, reply)) {
    std::array<std::byte, StartFrame::most_private_data> bytes{};
    const ssize_t size = recv(socket.get(), bytes.data(), missing, MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) return {};
    if (size < 0 && errno != ECONNRESET) throw system_error("cannot read the MPA handshake");
    if (size <= 0) {
      throw Error(Errc::peer_lost,
                  "the peer hung up during the handshake; it may be overloaded, or not an RDMA server");
    }
    so_far.insert(so_far.end(), bytes.begin(), bytes.begin() + size);
  }
  return StartFrame::decode(so_far, reply);
}

void bind_source(const Descriptor& socket, SocketAddress source, bool reserved_port) {
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, reserved_port ? 0 : 1);
  const bool search = reserved_port && source.port == 0;
  if (search) source.port = highest_reserved_port;
  for (;; --source.port) {
    NativeAddress native(source);
    if (bind(socket.get(), native.get(), native.length) == 0) return;
    if (errno == EACCES) {
      throw Error(Errc::system, "cannot connect from a reserved port: that needs root or CAP_NET_BIND_SERVICE",
                  Scope::operation, EACCES);
    }
    if (errno != EADDRINUSE || !search || source.port == lowest_reserved_port) {
      const int number = errno;
      throw system_error("cannot bind the source address " + source.to_string(), number);
    }
  }
}

class Request final : public soft::Request {
 public:
  Request(Descriptor socket, StartFrame frame) : socket_(std::move(socket)), frame_(std::move(frame)) {
    transport = Transport::iwarp;
    local = local_address_of(socket_);
    NativeAddress native;
    getpeername(socket_.get(), native.get(), &native.length);
    peer = from_native(native.get());
    private_data = std::move(frame_.private_data);
  }
  ~Request() override { reject({}); }

  void reject(Bytes data) noexcept override {
    const Descriptor socket = std::move(socket_);
    if (!socket) return;
    try {
      StartFrame reply = make_reply(frame_, false, 0, data);
      reply.rejected = true;
      send_frame(socket, reply);
    } catch (const std::exception&) {
      shutdown(socket.get(), SHUT_RDWR);
    }
  }

  [[nodiscard]] bool abandoned() const noexcept override { return hung_up(socket_); }

  std::unique_ptr<soft::Wire> accept(QueuePair& pair, const rdma::ConnectOptions& options) override {
    const StartFrame reply = make_reply(frame_, tuning.crc, options.reads_in_flight, options.private_data);
    tune(socket_);
    send_frame(socket_, reply);
    return std::make_unique<Wire>(pair, tcp_stream(std::move(socket_)),
                                  settle(frame_, reply, false, options.reads_in_flight));
  }

 private:
  Descriptor socket_;
  StartFrame frame_;
};

class Dialer final : public soft::Dialer {
 public:
  Dialer(QueuePair& pair, const rdma::RouteOptions& route, const rdma::ConnectOptions& options)
      : soft::Dialer(pair.reactor()),
        pair_(pair),
        socket_(open_socket(pair.peer.ipv6 ? AF_INET6 : AF_INET, SOCK_STREAM)),
        request_(make_request(route.tuning.crc, options.reads_in_flight, options.private_data)) {
    tune(socket_);
    if (route.source && route.source->ipv6 != pair.peer.ipv6) {
      throw Error(Errc::invalid_argument, "the source and the peer are not both IPv4 or both IPv6");
    }
    if (route.source || route.reserved_port) {
      bind_source(socket_, route.source.value_or(SocketAddress{.ipv6 = pair.peer.ipv6}), route.reserved_port);
    }
    NativeAddress native(pair.peer);
    if (connect(socket_.get(), native.get(), native.length) != 0 && errno != EINPROGRESS) {
      throw system_error("no TCP connection");
    }
    watch(socket_, EPOLLOUT);
  }
  ~Dialer() override { close(); }

  void close() noexcept override {
    unwatch();
    socket_ = {};
  }

  [[nodiscard]] std::string_view awaited() const noexcept override {
    return requested_
               ? "the peer took the TCP connection but said nothing; it may be busy, stopped, or not an RDMA server"
               : "the host did not answer; check the address and the firewall";
  }

  void on_ready(std::uint32_t /*events*/) noexcept override {
    try {
      requested_ ? take_reply() : send_request();
    } catch (...) {
      pair_.on_dial_failed(current_error());
    }
  }

 private:
  void send_request() {
    int error = 0;
    socklen_t size = sizeof(error);
    getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    // With nothing listening, TCP can pick the port that we dial as our own, and connect us to ourselves.
    if (error == 0 && local_address_of(socket_) == pair_.peer) error = ECONNREFUSED;
    if (error != 0) throw system_error("no TCP connection", error);
    pair_.set_local_address(local_address_of(socket_));
    send_frame(socket_, request_);
    requested_ = true;
    rewatch(EPOLLIN);
  }

  void take_reply() {
    std::optional<StartFrame> reply = read_frame(socket_, so_far_, true);
    if (!reply) return;
    if (reply->rejected) return pair_.on_rejected(std::move(reply->private_data));
    const Terms terms = settle(request_, *reply, true, request_.reads_in);
    unwatch();
    pair_.establish(std::make_unique<Wire>(pair_, tcp_stream(std::move(socket_)), terms),
                    std::move(reply->private_data));
  }

  QueuePair& pair_;
  Descriptor socket_;
  StartFrame request_;
  bool requested_ = false;
  std::vector<std::byte> so_far_;
};

ListeningSocket listen(const SocketAddress& address, const rdma::ListenOptions& /*options*/) {
  ListeningSocket listening{bind_port(address), {}, address};
  start_listening(listening.socket);
  listening.address.port = local_address_of(listening.socket).port;
  return listening;
}

std::shared_ptr<soft::Request> read_request(Descriptor& socket, std::vector<std::byte>& so_far,
                                            const rdma::ListenOptions& /*options*/) {
  std::optional<StartFrame> frame = read_frame(socket, so_far, false);
  if (!frame) return nullptr;
  const bool markers = frame->markers;
  auto request = std::make_shared<Request>(std::move(socket), std::move(*frame));
  if (markers) throw Error(Errc::unsupported, "the peer needs MPA markers, which are not supported");
  return request;
}

std::unique_ptr<soft::Dialer> dial(QueuePair& pair, const rdma::RouteOptions& route,
                                   const rdma::ConnectOptions& options) {
  return std::make_unique<Dialer>(pair, route, options);
}

}  // namespace

const Protocol protocol{listen, read_request, dial};

}  // namespace yonder::soft::iwarp
