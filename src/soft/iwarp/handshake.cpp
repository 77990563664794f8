#include "soft/iwarp/handshake.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/errors.hpp"
#include "base/socket_address.hpp"
#include "soft/iwarp/tls_stream.hpp"
#include "soft/iwarp/wire.hpp"
#include "soft/setup/socket.hpp"
#include "soft/tls/mismatch.hpp"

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
void send_frame(Stream& stream, const StartFrame& frame) {
  std::vector<std::byte> bytes = frame.encode();
  iovec whole{bytes.data(), bytes.size()};
  if (stream.write({&whole, 1}, Stream::Flush::as_record) != std::ssize(bytes))
    throw system_error("cannot send the MPA handshake");
}

void send_rejection(Stream& stream, const StartFrame& request, Bytes reason) noexcept {
  try {
    StartFrame reply = make_reply(request, false, 0, reason);
    reply.rejected = true;
    send_frame(stream, reply);
  } catch (const std::exception&) {
    shutdown(stream.descriptor().get(), SHUT_RDWR);
  }
}

/// Puts TLS around the stream.
TlsStream* secure(std::unique_ptr<Stream>& stream, tls::Role role, const SharedKeys& keys) {
  auto secured = std::make_unique<TlsStream>(stream, role, keys);
  TlsStream* result = secured.get();
  stream = std::move(secured);
  return result;
}

/// Never reads past the frame, since the peer may send data right behind it.
std::optional<StartFrame> read_frame(Stream& stream, std::vector<std::byte>& so_far, bool reply) {
  while (const std::size_t missing = StartFrame::missing(so_far, reply)) {
    std::array<std::byte, StartFrame::most_private_data> bytes{};
    const ssize_t size = stream.read({}, std::span(bytes).first(missing));
    if (size < 0 && errno == EAGAIN) return {};
    if (size < 0 && errno != ECONNRESET) throw stream.explain(errno).prefixed("cannot read the MPA handshake");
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
  Request(std::unique_ptr<Stream> stream, StartFrame frame) : stream_(std::move(stream)), frame_(std::move(frame)) {
    transport = Transport::iwarp;
    local = local_address_of(stream_->descriptor());
    peer = peer_address_of(stream_->descriptor());
    private_data = std::move(frame_.private_data);
  }
  ~Request() override { reject({}); }

  void reject(Bytes data) noexcept override {
    if (const std::unique_ptr<Stream> stream = std::move(stream_)) send_rejection(*stream, frame_, data);
  }

  [[nodiscard]] bool abandoned() const noexcept override { return !stream_ || hung_up(stream_->descriptor()); }

  std::unique_ptr<soft::Wire> accept(QueuePair& pair, const rdma::ConnectOptions& options) override {
    const StartFrame reply = make_reply(frame_, tuning.crc, options.reads_in_flight, options.private_data);
    tune(stream_->descriptor());
    send_frame(*stream_, reply);
    return std::make_unique<Wire>(pair, std::move(stream_), settle(frame_, reply, false, options.reads_in_flight));
  }

 private:
  std::unique_ptr<Stream> stream_;
  StartFrame frame_;
};

class Answerer final : public soft::Answerer {
 public:
  Answerer(Descriptor socket, const SharedKeys& keys) : stream_(tcp_stream(std::move(socket))), keys_(keys) {}

  [[nodiscard]] const Descriptor& socket() const noexcept override { return stream_->descriptor(); }
  [[nodiscard]] bool has_matched_key() const noexcept override {
    return tls_ != nullptr && tls_->has_matched_key();
  }
  [[nodiscard]] std::string peer_name() const override { return peer_.to_string(); }

  std::shared_ptr<soft::Request> read_request() override {
    if (keys_ && tls_ == nullptr && so_far_.empty() && !look_for_tls()) return nullptr;
    if (tls_ != nullptr && !tls_->handshake()) return nullptr;
    std::optional<StartFrame> frame = read_start_frame();
    if (!frame) return nullptr;
    if (keys_ && tls_ == nullptr) refuse(*frame, tls::only_listener_has_key);
    const bool markers = frame->markers;
    tls_ = nullptr;
    auto request = std::make_shared<Request>(std::move(stream_), std::move(*frame));
    if (markers) throw Error(Errc::unsupported, "the peer needs MPA markers, which are not supported");
    return request;
  }

 private:
  /// Returns false if nothing has come yet. A peer without TLS is heard out, so that it can be told why not.
  bool look_for_tls() {
    std::array<std::byte, 1> first{};
    if (recv(socket().get(), first.data(), first.size(), MSG_PEEK | MSG_DONTWAIT) < 0 && errno == EAGAIN)
      return false;
    peer_ = peer_address_of(socket());
    if (tls::starts_handshake(first)) tls_ = secure(stream_, tls::Role::server, keys_);
    return true;
  }

  std::optional<StartFrame> read_start_frame() {
    try {
      return read_frame(*stream_, so_far_, false);
    } catch (const Error&) {
      if (keys_ || !tls::starts_handshake(so_far_)) throw;
    }
    peer_ = peer_address_of(socket());
    // Closing on unread input would reset the connection, and could lose the answer.
    std::array<std::byte, tls::Session::room_for_flight> rest;
    stream_->read({}, rest);
    refuse({}, tls::only_client_has_key);
  }

  [[noreturn]] void refuse(const StartFrame& request, std::string_view reason) {
    send_rejection(*stream_, request, as_bytes(reason));
    throw tls::key_mismatch(reason);
  }

  std::unique_ptr<Stream> stream_;
  const SharedKeys& keys_;
  TlsStream* tls_ = nullptr;  ///< The stream, if the peer has begun TLS.
  SocketAddress peer_;        ///< Known before any mismatch of keys.
  std::vector<std::byte> so_far_;
};

class Dialer final : public soft::Dialer {
 public:
  Dialer(QueuePair& pair, const rdma::RouteOptions& route, const rdma::ConnectOptions& options)
      : soft::Dialer(pair.reactor()),
        pair_(pair),
        stream_(tcp_stream(open_socket(pair.peer.ipv6 ? AF_INET6 : AF_INET, SOCK_STREAM))),
        request_(make_request(route.tuning.crc, options.reads_in_flight, options.private_data)) {
    const Descriptor& socket = stream_->descriptor();
    tune(socket);
    if (route.source && route.source->ipv6 != pair.peer.ipv6) {
      throw Error(Errc::invalid_argument, "the source and the peer are not both IPv4 or both IPv6");
    }
    if (route.source || route.reserved_port) {
      bind_source(socket, route.source.value_or(SocketAddress{.ipv6 = pair.peer.ipv6}), route.reserved_port);
    }
    NativeAddress native(pair.peer);
    if (connect(socket.get(), native.get(), native.length) != 0 && errno != EINPROGRESS) {
      throw system_error("no TCP connection");
    }
    watch(socket, EPOLLOUT);
  }
  ~Dialer() override { close(); }

  void close() noexcept override {
    unwatch();
    stream_.reset();
  }

  [[nodiscard]] std::string_view awaited() const noexcept override {
    return stage_ != Stage::connecting
               ? "the peer took the TCP connection but said nothing; it may be busy, stopped, or not an RDMA server"
               : "the host did not answer; check the address and the firewall";
  }

  void on_ready(std::uint32_t /*events*/) noexcept override {
    try {
      if (stage_ == Stage::requested) return take_reply();
      if (stage_ == Stage::connecting) on_connected();
      if (tls_ != nullptr && !tls_->handshake()) return;
      send_frame(*stream_, request_);
      stage_ = Stage::requested;
      if (stream_->holds_input()) take_reply();
    } catch (...) {
      pair_.on_dial_failed(current_error());
    }
  }

 private:
  enum class Stage : std::uint8_t { connecting, connected, requested };

  void on_connected() {
    const Descriptor& socket = stream_->descriptor();
    int error = 0;
    socklen_t size = sizeof(error);
    getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    // With nothing listening, TCP can pick the port that we dial as our own, and connect us to ourselves.
    if (error == 0 && local_address_of(socket) == pair_.peer) error = ECONNREFUSED;
    if (error != 0) throw system_error("no TCP connection", error);
    pair_.set_local_address(local_address_of(socket));
    stage_ = Stage::connected;
    rewatch(EPOLLIN);
    if (pair_.keys()) tls_ = secure(stream_, tls::Role::client, pair_.keys());
  }

  void take_reply() {
    std::optional<StartFrame> reply = read_frame(*stream_, so_far_, true);
    if (!reply) return;
    if (reply->rejected && tls_ == nullptr) tls::throw_if_about_key(reply->private_data);
    if (reply->rejected) return pair_.on_rejected(std::move(reply->private_data));
    const Terms terms = settle(request_, *reply, true, request_.reads_in);
    unwatch();
    pair_.establish(std::make_unique<Wire>(pair_, std::move(stream_), terms), std::move(reply->private_data));
  }

  QueuePair& pair_;
  std::unique_ptr<Stream> stream_;
  TlsStream* tls_ = nullptr;  ///< The stream, with a key.
  StartFrame request_;
  Stage stage_ = Stage::connecting;
  std::vector<std::byte> so_far_;
};

ListeningSocket listen(const SocketAddress& address, const rdma::ListenOptions& /*options*/, SharedKeys keys) {
  ListeningSocket listening{bind_port(address), {}, address, {}, std::move(keys)};
  start_listening(listening.socket);
  listening.address.port = local_address_of(listening.socket).port;
  return listening;
}

std::unique_ptr<soft::Answerer> answer(Descriptor socket, const ListeningSocket& listening,
                                       const rdma::ListenOptions& /*options*/) {
  return std::make_unique<Answerer>(std::move(socket), listening.keys);
}

std::unique_ptr<soft::Dialer> dial(QueuePair& pair, const rdma::RouteOptions& route,
                                   const rdma::ConnectOptions& options) {
  return std::make_unique<Dialer>(pair, route, options);
}

}  // namespace

const Protocol protocol{listen, answer, dial};

}  // namespace yonder::soft::iwarp
