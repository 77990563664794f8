#include "soft/shm/handshake.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <fstream>

#include "base/errors.hpp"
#include "base/socket_address.hpp"
#include "soft/setup/socket.hpp"
#include "soft/shm/hello.hpp"
#include "soft/shm/wire.hpp"

namespace yonder::soft::shm {
namespace {

struct AbstractName {
  explicit AbstractName(const SocketAddress& address) {
    const std::string text = "yonder/" + address.to_string();
    text.copy(&name.sun_path[1], text.size());
    length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + text.size());
  }
  [[nodiscard]] const sockaddr* get() const noexcept { return reinterpret_cast<const sockaddr*>(&name); }

  sockaddr_un name{AF_UNIX, {}};
  socklen_t length;
};

/// The source address that the kernel picks for a destination equals it only if it is one of this host's.
bool is_local(SocketAddress address) {
  if (address.is_wildcard() || (!address.ipv6 && address.ip[0] == 127)) return true;
  const Descriptor probe = open_socket(address.ipv6 ? AF_INET6 : AF_INET, SOCK_DGRAM);
  NativeAddress native(address);
  return connect(probe.get(), native.get(), native.length) == 0 && local_address_of(probe).ip == address.ip;
}

/// In a user namespace, every uid that is not mapped shows as the overflow uid.
bool stands_for_others(uid_t uid) {
  if (uid != 65534) return false;
  std::uint64_t inside = 0;
  std::uint64_t outside = 0;
  std::uint64_t count = 0;
  std::ifstream("/proc/self/uid_map") >> inside >> outside >> count;
  return count != 0xffff'ffff;
}

ucred require_own_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
    throw system_error("cannot identify the peer");
  if (peer.uid != geteuid() || stands_for_others(peer.uid)) {
    throw make_error(Errc::unsupported, "the two processes run as different users (uid {} and {})", geteuid(),
                     peer.uid);
  }
  return peer;
}

/// Like "process 4242 (python3)". A process chooses its own name, so that is untrusted text.
std::string name_of_process(pid_t id) {
  if (id == 0) return "a process of another pid namespace";
  std::string name;
  std::getline(std::ifstream(fmt::format("/proc/{}/comm", id)), name);
  return name.empty() ? fmt::format("process {}", id) : fmt::format("process {} ({})", id, printable(name));
}

void send_refusal(const Descriptor& socket, Hello::Type type, Bytes data) noexcept {
  try {
    data = data.first(std::min(data.size(), rdma::max_reject_data));
    send_hello(socket, {.type = type, .data = {data.begin(), data.end()}});
  } catch (const std::exception&) {
    shutdown(socket.get(), SHUT_RDWR);
  }
}

Hello make_hello(Hello::Type type, QueuePair& pair, Bytes private_data) {
  return {type, has_barrier(Reach::host), pair.serial(), pair.peer, {private_data.begin(), private_data.end()}};
}

/// The peer can use our keys as soon as it has them, so the domain learns of it before they are sent.
class PendingSession {
 public:
  PendingSession(QueuePair& pair, Descriptor socket, const Descriptor& lanes, bool connecting)
      : pair_(pair), session_(std::make_shared<Session>(std::move(socket), lanes, connecting)) {
    session_->light = has_barrier(Reach::host);
    pair.domain().add_peer(session_);
  }
  PendingSession(const PendingSession&) = delete;
  PendingSession& operator=(const PendingSession&) = delete;
  ~PendingSession() {
    if (!session_) return;
    session_->end(1);
    pair_.domain().drop_peer(*session_);
  }

  [[nodiscard]] const Descriptor& socket() const noexcept { return session_->socket; }

  std::unique_ptr<soft::Wire> make_wire(const Hello& theirs, std::vector<Descriptor>& files) {
    return std::make_unique<Wire>(pair_, session_, PeerMemory(files[0], std::move(files[1])), theirs.queue_pair,
                                  session_->light && theirs.has_barrier);
  }
  /// The wire ends the session from now on.
  void complete() noexcept { session_.reset(); }

 private:
  QueuePair& pair_;
  std::shared_ptr<Session> session_;
};

class Request final : public soft::Request {
 public:
  Request(Descriptor socket, Hello hello, std::vector<Descriptor> files, std::string process)
      : socket_(std::move(socket)), hello_(std::move(hello)), files_(std::move(files)) {
    transport = Transport::shm;
    peer = local = hello_.destination;
    peer.port = 0;
    peer_process = std::move(process);
    private_data = std::move(hello_.data);
  }
  ~Request() override { reject({}); }

  void reject(Bytes data) noexcept override {
    if (socket_) send_refusal(std::exchange(socket_, {}), Hello::Type::reject, data);
    files_.clear();
  }

  [[nodiscard]] bool abandoned() const noexcept override { return hung_up(socket_); }

  std::unique_ptr<soft::Wire> accept(QueuePair& pair, const rdma::ConnectOptions& options) override {
    try {
      pair.domain().require_files();
    } catch (const Error& error) {
      send_refusal(std::exchange(socket_, {}), Hello::Type::decline, as_bytes(error.what()));
      throw;
    }
    std::vector<Descriptor> files = std::move(files_);
    PendingSession pending(pair, std::move(socket_), files[2], false);
    auto wire = pending.make_wire(hello_, files);
    const std::array ours{pair.domain().key_file().get(), pair.domain().arena_file().get()};
    send_hello(pending.socket(), make_hello(Hello::Type::accept, pair, options.private_data), ours);
    pending.complete();
    return wire;
  }

 private:
  Descriptor socket_;
  Hello hello_;
  std::vector<Descriptor> files_;
};

class Dialer final : public soft::Dialer {
 public:
  Dialer(QueuePair& pair, Bytes private_data)
      : soft::Dialer(pair.reactor()), pair_(pair), hello_(make_hello(Hello::Type::request, pair, private_data)) {
    SocketAddress local = pair.peer;
    local.port = 0;
    pair.set_local_address(local);
    connect_to_listener();
  }
  ~Dialer() override { close(); }

  void close() noexcept override {
    unwatch();
    retry_timer_.cancel();
    pending_.reset();
  }

  [[nodiscard]] std::string_view awaited() const noexcept override {
    return "the listener did not answer; its program may be stopped or busy";
  }

  void on_ready(std::uint32_t /*events*/) noexcept override {
    try {
      if (pending_) return take_answer(*pending_);
      connect_to_listener();
    } catch (...) {
      pair_.on_dial_failed(current_error());
    }
  }

 private:
  void retry() noexcept { on_ready(0); }

  /// Tries the listener on this very address, then those on every address.
  void connect_to_listener() {
    if (!is_local(pair_.peer)) throw Error(Errc::unreachable, "the address is not one of this host's");
    Descriptor socket = open_socket(AF_UNIX, SOCK_SEQPACKET);
    const SocketAddress wildcard{.port = pair_.peer.port, .ipv6 = pair_.peer.ipv6};
    for (const SocketAddress& address :
         {pair_.peer, wildcard, SocketAddress{.port = wildcard.port, .ipv6 = true}}) {
      const AbstractName name(address);
      if (connect(socket.get(), name.get(), name.length) == 0) return ask(std::move(socket));
      if (errno == EAGAIN) return reactor_.set_timer(retry_timer_, std::chrono::milliseconds(5));
      if (errno != ECONNREFUSED) throw system_error("cannot reach the listener");
    }
    throw Error(Errc::refused, "connection refused: nothing on this host listens for shm on that port",
                Scope::operation, ECONNREFUSED);
  }

  void ask(Descriptor socket) {
    require_own_user(socket);
    const Descriptor lanes = create_shared_file("yonder-lanes", sizeof(Lanes));
    const PendingSession& pending = pending_.emplace(pair_, std::move(socket), lanes, true);
    const std::array files{pair_.domain().key_file().get(), pair_.domain().arena_file().get(), lanes.get()};
    send_hello(pending.socket(), hello_, files);
    watch(pending.socket(), EPOLLIN);
  }

  void take_answer(PendingSession& pending) {
    std::vector<Descriptor> files;
    std::optional<Hello> answer = receive_hello(pending.socket(), files);
    if (!answer) return;
    if (answer->type == Hello::Type::reject) return pair_.on_rejected(std::move(answer->data));
    if (answer->type != Hello::Type::accept || files.size() != 2) {
      throw make_error(Errc::unsupported, "the listener cannot use shm: {}", printable(as_text(answer->data)));
    }
    unwatch();
    auto wire = pending.make_wire(*answer, files);
    pending.complete();
    close();
    pair_.establish(std::move(wire), std::move(answer->data));
  }

  QueuePair& pair_;
  Hello hello_;
  std::optional<PendingSession> pending_;
  Timer retry_timer_ = Timer::calling<&Dialer::retry>(this);
};

ListeningSocket listen(const SocketAddress& address) {
  create_key_file();  // Throws if this process may have no shared memory.
  ListeningSocket listening{open_socket(AF_UNIX, SOCK_SEQPACKET), {}, address};
  if (address.port == 0) {
    listening.reservation = bind_port(address);
    listening.address.port = local_address_of(listening.reservation).port;
  } else if (!is_local(address)) {
    throw system_error("cannot bind the port", EADDRNOTAVAIL);
  }
  const AbstractName name(listening.address);
  if (bind(listening.socket.get(), name.get(), name.length) != 0) throw system_error("cannot bind the port");
  start_listening(listening.socket);
  return listening;
}

std::shared_ptr<soft::Request> read_request(Descriptor& socket, std::vector<std::byte>& /*so_far*/) {
  try {
    const ucred peer = require_own_user(socket);
    std::vector<Descriptor> files;
    std::optional<Hello> hello = receive_hello(socket, files);
    if (!hello) return nullptr;
    if (hello->type != Hello::Type::request || files.size() != 3 || hello->data.size() > rdma::max_connect_data) {
      throw Error(Errc::protocol, "the request is malformed");
    }
    return std::make_shared<Request>(std::move(socket), std::move(*hello), std::move(files),
                                     name_of_process(peer.pid));
  } catch (const Error& error) {
    send_refusal(socket, Hello::Type::decline, as_bytes(error.what()));
    throw;
  }
}

std::unique_ptr<soft::Dialer> dial(QueuePair& pair, const rdma::RouteOptions& route,
                                   const rdma::ConnectOptions& options) {
  if (route.source || route.reserved_port) {
    throw Error(Errc::unsupported, "shm has no source address or port, and one was asked for");
  }
  pair.domain().require_files();
  return std::make_unique<Dialer>(pair, options.private_data);
}

}  // namespace

const Protocol protocol{listen, read_request, dial};

}  // namespace yonder::soft::shm
