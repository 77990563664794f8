#include "soft/shm/handshake.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "base/errors.hpp"
#include "base/socket_address.hpp"
#include "soft/setup/socket.hpp"
#include "soft/setup/unix_socket.hpp"
#include "soft/shm/hello.hpp"
#include "soft/shm/key_proof.hpp"
#include "soft/shm/wire.hpp"
#include "soft/tls/mismatch.hpp"

namespace yonder::soft::shm {
namespace {

std::string name_at(const SocketAddress& address) { return "yonder/" + address.to_string(); }
UnixAddress abstract_name(const SocketAddress& address) { return UnixAddress('\0' + name_at(address)); }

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

struct PeerIdentity {
  pid_t process;
  bool own_user;
};

/// Throws unless the peer's user may see our memory. An abstract name has no permissions, so only a socket file can
/// be opened to others. `options` are a route's or a listener's.
template <class Options>
PeerIdentity check_user(const Descriptor& socket, const Options& options) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
    throw system_error("cannot identify the peer");
  const bool own_user = peer.uid == geteuid() && !stands_for_others(peer.uid);
  if (!own_user && (options.socket_path.empty() || !options.expose_pool_to_other_users)) {
    throw make_error(Errc::unsupported, "the two processes run as different users (uid {} and {}){}", geteuid(),
                     peer.uid, options.socket_path.empty() ? "" : "; both need expose_pool_to_other_users");
  }
  return {peer.pid, own_user};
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
  PendingSession(QueuePair& pair, Descriptor socket, const Descriptor& lanes, bool connecting, bool own_user)
      : pair_(pair), session_(std::make_shared<Session>(std::move(socket), lanes, connecting)) {
    session_->light = has_barrier(Reach::host);
    session_->files.start(pair.domain(), own_user);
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
    return std::make_unique<Wire>(pair_, session_, PeerMemory(files[0], std::move(files[1]), session_->files),
                                  theirs.queue_pair, session_->light && theirs.has_barrier);
  }
  /// The wire ends the session from now on.
  void complete() noexcept { session_.reset(); }

 private:
  QueuePair& pair_;
  std::shared_ptr<Session> session_;
};

class Request final : public soft::Request {
 public:
  Request(Descriptor socket, Hello hello, std::vector<Descriptor> files, PeerIdentity identity)
      : socket_(std::move(socket)),
        hello_(std::move(hello)),
        files_(std::move(files)),
        own_user_(identity.own_user) {
    transport = Transport::shm;
    peer = local = hello_.destination;
    peer.port = 0;
    peer_name = name_of_process(identity.process);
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
    PendingSession pending(pair, std::move(socket_), files[2], false, own_user_);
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
  bool own_user_;
};

class Answerer final : public soft::Answerer {
 public:
  Answerer(Descriptor socket, const ListeningSocket& listening, const rdma::ListenOptions& options)
      : socket_(std::move(socket)), listening_(listening), options_(options) {}

  [[nodiscard]] const Descriptor& socket() const noexcept override { return socket_; }
  [[nodiscard]] bool has_matched_key() const noexcept override { return proof_ && proof_->has_matched_key(); }
  [[nodiscard]] std::string peer_name() const override { return name_of_process(peer_.process); }

  std::shared_ptr<soft::Request> read_request() override {
    try {
      peer_ = check_user(socket_, options_);
      return !listening_.keys || has_proof() ? read_hello() : nullptr;
    } catch (const Error& error) {
      const Hello::Type type = tls::is_key_mismatch(error) ? Hello::Type::reject : Hello::Type::decline;
      send_refusal(socket_, type, as_bytes(error.what()));
      throw;
    }
  }

 private:
  bool has_proof() {
    if (!proof_) proof_.emplace(tls::Role::server, listening_.keys, listening_.key_identity);
    std::optional<Hello> unproved;
    const bool proved = advance_proof(*proof_, socket_, unproved);
    if (unproved) throw tls::key_mismatch(tls::only_listener_has_key);
    return proved;
  }

  std::shared_ptr<soft::Request> read_hello() {
    std::vector<Descriptor> files;
    std::optional<Hello> hello = receive_hello(socket_, files);
    if (!hello) return nullptr;
    if (hello->type != Hello::Type::request || files.size() != 3 || hello->data.size() > rdma::max_connect_data) {
      throw Error(Errc::protocol, "the request is malformed");
    }
    // Servers choose their clients by address, which another user must not be able to make up.
    if (!options_.socket_path.empty()) hello->destination = address_of_socket_file;
    return std::make_shared<Request>(std::move(socket_), std::move(*hello), std::move(files), peer_);
  }

  Descriptor socket_;
  const ListeningSocket& listening_;
  const rdma::ListenOptions& options_;
  PeerIdentity peer_{};
  std::optional<tls::Session> proof_;
};

class Dialer final : public soft::Dialer {
 public:
  Dialer(QueuePair& pair, rdma::RouteOptions route, Bytes private_data)
      : soft::Dialer(pair.reactor()),
        pair_(pair),
        route_(std::move(route)),
        hello_(make_hello(Hello::Type::request, pair, private_data)) {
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
    proof_.reset();
    socket_ = {};
  }

  [[nodiscard]] std::string_view awaited() const noexcept override {
    return "the listener did not answer; its program may be stopped or busy";
  }

  void on_ready(std::uint32_t /*events*/) noexcept override {
    try {
      if (pending_) return take_answer(*pending_);
      proof_ ? prove_key() : connect_to_listener();
    } catch (...) {
      pair_.on_dial_failed(current_error());
    }
  }

 private:
  void retry() noexcept { on_ready(0); }

  /// Returns whether the attempt goes on, and else leaves the cause in errno. `identity` gives the key's.
  template <class Identity>
  bool try_socket(Descriptor& socket, const UnixAddress& name, const Identity& identity) {
    if (connect(socket.get(), name.get(), name.length) != 0) {
      if (errno != EAGAIN) return false;
      reactor_.set_timer(retry_timer_, std::chrono::milliseconds(5));
      return true;
    }
    socket_ = std::move(socket);
    own_user_ = check_user(socket_, route_).own_user;
    if (pair_.keys()) proof_.emplace(tls::Role::client, pair_.keys(), identity());
    watch(socket_, EPOLLIN);
    proof_ ? prove_key() : send_request();
    return true;
  }

  /// With a key it connects through a descriptor of the file, which cannot be swapped while it is identified.
  bool try_file(Descriptor& socket) {
    const UnixAddress name(route_.socket_path);
    if (!pair_.keys()) return try_socket(socket, name, [] { return std::string(); });
    const int opened = open(route_.socket_path.c_str(), O_PATH | O_CLOEXEC);
    if (opened < 0) return false;
    const Descriptor file(opened, "cannot open the socket's file");
    struct stat status{};
    if (fstat(file.get(), &status) != 0) return false;
    const std::string identity = identity_of_file(status.st_dev, status.st_ino);
    return try_socket(socket, UnixAddress(fmt::format("/proc/thread-self/fd/{}", file.get())),
                      [&] { return identity; });
  }

  void connect_to_file() {
    Descriptor socket = open_socket(AF_UNIX, SOCK_SEQPACKET);
    if (try_file(socket)) return;
    const int cause = errno;
    const auto failure = [&](Errc code, const char* why) { return Error(code, why, Scope::operation, cause); };
    switch (cause) {
      case ENOENT: throw failure(Errc::refused, "connection refused: there is no socket at that path");
      case ECONNREFUSED: throw failure(Errc::refused, "connection refused: nothing listens at that path");
      case EPROTOTYPE: throw failure(Errc::protocol, "the socket at that path is not yonder's");
      case EACCES:
        throw failure(Errc::system,
                      "permission denied: check the path's folders; for different users, both need "
                      "expose_pool_to_other_users");
      default: throw system_error("cannot reach the listener", cause);
    }
  }

  /// Tries the listener on this very address, then those on every address.
  void connect_to_listener() {
    if (!route_.socket_path.empty()) return connect_to_file();
    if (!is_local(pair_.peer)) throw Error(Errc::unreachable, "the address is not one of this host's");
    Descriptor socket = open_socket(AF_UNIX, SOCK_SEQPACKET);
    const SocketAddress wildcard{
        .scope = pair_.peer.ipv6 ? scope_without_ipv4 : 0, .port = pair_.peer.port, .ipv6 = pair_.peer.ipv6};
    for (const SocketAddress& address :
         {pair_.peer, wildcard, SocketAddress{.port = wildcard.port, .ipv6 = true}}) {
      if (try_socket(socket, abstract_name(address), [&] { return identity_of_name(name_at(address)); })) return;
      if (errno != ECONNREFUSED) throw system_error("cannot reach the listener");
    }
    throw Error(Errc::refused, "connection refused: nothing on this host listens for shm on that port",
                Scope::operation, ECONNREFUSED);
  }

  void prove_key() {
    std::optional<Hello> refusal;
    if (advance_proof(*proof_, socket_, refusal)) return send_request();
    if (!refusal) return;
    tls::throw_if_about_key(refusal->data);
    throw declined(*refusal);
  }

  static Error declined(const Hello& answer) {
    return make_error(Errc::unsupported, "the listener cannot use shm: {}", printable(as_text(answer.data)));
  }

  void send_request() {
    proof_.reset();
    unwatch();
    const Descriptor lanes = create_shared_file("yonder-lanes", sizeof(Lanes));
    const PendingSession& pending = pending_.emplace(pair_, std::move(socket_), lanes, true, own_user_);
    const std::array files{pair_.domain().key_file().get(), pair_.domain().arena_file().get(), lanes.get()};
    // A listener that declines at once may have hung up already, and its answer says why.
    const std::vector<std::byte> request = hello_.encode();
    if (!send_packet(pending.socket(), request, files) && errno != EPIPE && errno != ECONNRESET)
      throw system_error("cannot send the handshake");
    watch(pending.socket(), EPOLLIN);
  }

  void take_answer(PendingSession& pending) {
    std::vector<Descriptor> files;
    std::optional<Hello> answer = receive_hello(pending.socket(), files);
    if (!answer) return;
    if (answer->type == Hello::Type::reject && !pair_.keys()) tls::throw_if_about_key(answer->data);
    if (answer->type == Hello::Type::reject) return pair_.on_rejected(std::move(answer->data));
    if (answer->type != Hello::Type::accept || files.size() != 2) throw declined(*answer);
    unwatch();
    auto wire = pending.make_wire(*answer, files);
    pending.complete();
    close();
    pair_.establish(std::move(wire), std::move(answer->data));
  }

  QueuePair& pair_;
  const rdma::RouteOptions route_;
  Hello hello_;
  Descriptor socket_;  ///< From the connect until the request.
  bool own_user_ = false;
  std::optional<tls::Session> proof_;
  std::optional<PendingSession> pending_;
  Timer retry_timer_ = Timer::calling<&Dialer::retry>(this);
};

ListeningSocket listen(const SocketAddress& address, const rdma::ListenOptions& options, SharedKeys keys) {
  create_key_file();  // Throws if this process may have no shared memory.
  ListeningSocket listening{open_socket(AF_UNIX, SOCK_SEQPACKET), {}, address, {}, std::move(keys)};
  if (!options.socket_path.empty()) {
    listening.file = std::make_unique<SocketFile>(listening.socket, options.socket_path);
    if (options.expose_pool_to_other_users) listening.file->open_to_all_users();
    if (listening.keys)
      listening.key_identity = identity_of_file(listening.file->device(), listening.file->inode());
    return listening;
  }
  if (address.port == 0) {
    listening.reservation = bind_port(address);
    listening.address.port = local_address_of(listening.reservation).port;
  } else if (!is_local(address)) {
    throw system_error("cannot bind the port", EADDRNOTAVAIL);
  }
  if (listening.keys) listening.key_identity = identity_of_name(name_at(listening.address));
  const UnixAddress name = abstract_name(listening.address);
  if (bind(listening.socket.get(), name.get(), name.length) != 0) throw system_error("cannot bind the port");
  start_listening(listening.socket);
  return listening;
}

std::unique_ptr<soft::Answerer> answer(Descriptor socket, const ListeningSocket& listening,
                                       const rdma::ListenOptions& options) {
  return std::make_unique<Answerer>(std::move(socket), listening, options);
}

std::unique_ptr<soft::Dialer> dial(QueuePair& pair, const rdma::RouteOptions& route,
                                   const rdma::ConnectOptions& options) {
  if (route.source || route.reserved_port) {
    throw Error(Errc::unsupported, "shm has no source address or port, and one was asked for");
  }
  pair.domain().require_files();
  return std::make_unique<Dialer>(pair, route, options.private_data);
}

}  // namespace

const Protocol protocol{listen, answer, dial};

}  // namespace yonder::soft::shm
