#include "yonder/ninep/server.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <set>

#include "base/errors.hpp"
#include "base/socket_address.hpp"
#include "ninep/server/visit.hpp"
#include "yonder/when_all.hpp"

namespace yonder::ninep {
namespace {

/// Enough that several clients can be stuck in all their requests while the others are served.
std::size_t most_workers(const TransportOptions& options) {
  return std::max<std::size_t>(256, std::size_t{2} * options.receive_depth);
}

std::uint64_t soft_limit(decltype(RLIMIT_NOFILE) resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

/// A NIC pins a client's receives and its replies. This leaves room for two busy clients.
std::uint32_t size_that_can_be_pinned(const TransportOptions& options) {
  const std::uint64_t share = soft_limit(RLIMIT_MEMLOCK) / 4 / options.receive_depth;
  return static_cast<std::uint32_t>(
      std::clamp<std::uint64_t>(std::bit_floor(share), min_message_size, max_message_size));
}

}  // namespace

struct Server::Core {
  using VisitPointer = std::shared_ptr<server::Visit>;

  Core(Context& context, const std::string& directory, ServerOptions given)
      : options(std::move(given)),
        facilities{
            context, std::make_shared<server::Export>(directory, options.read_only), options.transport,
            // An open file takes two descriptors, and one client should leave some for the others.
            static_cast<std::uint32_t>(std::min<std::uint64_t>(options.max_files, soft_limit(RLIMIT_NOFILE) / 4)),
            std::make_unique<ThreadPool>("yonder-files")} {
    facilities.workers->start(1, most_workers(options.transport));
  }

  void listen(const std::string& where, std::uint32_t message_size) {
    facilities.transport.message_size = message_size;
    ListenOptions listening{.connection = connection_options(facilities.transport),
                            .manual_accept = true,
                            .max_connections = options.max_clients};
    listening.connection.allow_shm = !options.require_reserved_port;
    listener.reset();
    listener.emplace(facilities.context.listen(where, listening));
    address = listener->address();
  }

  void report(std::string_view client, std::string_view news) const {
    if (options.report) options.report(fmt::format("client {}: {}", client, news));
  }

  /// Empty if there is none.
  [[nodiscard]] std::string_view objection_to(const SocketAddress& peer) const {
    if (visits.size() >= 2 * std::size_t{options.max_clients}) {
      return "the server is busy with the requests of clients that have left";
    }
    const auto has_peer = [&](const Network& network) { return network.contains(peer); };
    if (!options.allowed.empty() && std::none_of(options.allowed.begin(), options.allowed.end(), has_peer)) {
      return "its address is not in an allowed network";
    }
    if (options.require_reserved_port && peer.port > highest_reserved_port) {
      return "this server takes only clients with a reserved port (privport)";
    }
    return {};
  }

  static Task<> accept_clients(std::shared_ptr<Core> self) {
    while (self->listener) {
      Result<ConnectRequest> request = co_await self->listener->next_request().as_result();
      if (request) {
        self->facilities.context.spawn(serve_client(self, std::move(*request)));
      } else if (self->listener) {
        throw request.error();
      }
    }
  }

  static Task<> serve_client(std::shared_ptr<Core> self, ConnectRequest request) {
    const SocketAddress peer = request.peer_address();
    const std::string client = fmt::format("{} over {}", request.peer_name(), to_string(request.transport()));
    if (const std::string_view objection = self->objection_to(peer); !objection.empty()) {
      request.reject(objection);
      co_return self->report(client, fmt::format("rejected: {}", objection));
    }
    Result<Connection> connection = co_await self->facilities.context.accept(std::move(request)).as_result();
    if (!connection) co_return self->report(client, connection.error().what());
    if (!self->listener) co_return;

    const auto visit = std::make_shared<server::Visit>(self->facilities, std::move(*connection));
    self->report(client, "connected");
    self->visits.insert(visit);
    const Error ending = co_await visit->serve();
    self->visits.erase(visit);
    self->report(client, ending.code() == Errc::closed ? "gone" : ending.what());
  }

  static Task<> close_quietly(VisitPointer visit) {
    try {
      co_await visit->close();
    } catch (const Error&) {
      // It is reported as the end of that client.
    }
  }

  static Task<> close(std::shared_ptr<Core> self) {
    self->listener.reset();
    std::vector<Task<>> closes;
    for (const VisitPointer& visit : self->visits) closes.push_back(close_quietly(visit));
    co_await when_all(std::move(closes));
  }

  ServerOptions options;
  server::Facilities facilities;
  std::optional<Listener> listener;
  std::string address;
  std::set<VisitPointer> visits;
};

Server::Server(Context& context, const std::string& directory, std::string_view address, ServerOptions options) {
  const bool root = geteuid() == 0;
  if (root && !options.allow_root) {
    throw Error(Errc::invalid_argument, "clients would get root's rights; become another user, or set allow_root");
  }
  if (options.max_files == 0) throw Error(Errc::invalid_argument, "the option max_files must not be 0");
  const TransportOptions transport = options.transport;
  const std::uint32_t size = connection_options(transport).receive_size;
  const std::string where = Address::parse(address, default_port).to_string();

  core_ = std::make_shared<Core>(context, directory, std::move(options));
  core_->listen(where, size);
  const std::vector<Transport> transports = core_->listener->transports();
  const bool pins = !root && std::find(transports.begin(), transports.end(), Transport::verbs) != transports.end();
  if (pins && transport.message_size == 0 && size_that_can_be_pinned(transport) < size) {
    core_->listen(where, size_that_can_be_pinned(transport));
  }
  core_->options.transport.key_file = core_->facilities.transport.key_file = {};
  context.spawn(Core::accept_clients(core_));
}

// The spawned tasks share the core, and end when the loop next runs.
Server::~Server() {
  core_->options.report = nullptr;
  core_->listener.reset();
  for (const Core::VisitPointer& visit : core_->visits) visit->abort({Errc::cancelled, "the server was destroyed"});
  core_->facilities.workers.reset();
}

std::string Server::address() const { return core_->address; }
std::uint32_t Server::message_size() const noexcept { return core_->facilities.transport.message_size; }
Task<> Server::close() { return Core::close(core_); }

}  // namespace yonder::ninep
