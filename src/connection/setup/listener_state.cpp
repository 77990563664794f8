#include "connection/setup/listener_state.hpp"

#include "base/errors.hpp"
#include "base/log.hpp"
#include "base/socket_address.hpp"

namespace yonder::detail {
namespace {

constexpr std::uint32_t most_shared_receives = 16'384;

Error closed_error() noexcept { return {Errc::cancelled, "the listener was destroyed"}; }

class Accept final : public ValuedOperation<Connection>, private Opener {
 public:
  Accept(ContextState& context, ConnectRequest request, Bytes private_data) noexcept
      : ValuedOperation(&context), request_(std::move(Internals::state(request))) {
    try {
      if (!request_) throw Error(Errc::invalid_state, "the ConnectRequest is empty or used up");
      if (request_->domain != Internals::state(context.domain())) {
        throw Error(Errc::invalid_argument, "a request can be accepted only by a context of the listener's domain");
      }
      private_data_ =
          private_data.empty() ? request_->settings->private_data : Settings::checked_private_data(private_data);
      peer_ = request_->link.peer_name();
    } catch (...) {
      set_error(current_error());
    }
  }

  void interrupt(Interruption why) noexcept override { give_up(error_for(why)); }

 private:
  void begin() noexcept override {
    try {
      connection_ = ConnectionState::accept(*context_, *request_, private_data_, *this);
    } catch (...) {
      fail(current_error());
    }
  }

  void on_opened(ConnectionState& /*connection*/) noexcept override { succeed(std::move(connection_)); }
  void on_open_failed(ConnectionState& connection, const Error& failure) noexcept override {
    give_up(failure.prefixed(connection.name));
  }
  void give_up(const Error& failure) noexcept {
    connection_ = {};
    fail(failure);
  }
  [[nodiscard]] std::string describe() const override { return "accept of " + peer_; }

  std::unique_ptr<RequestState> request_;
  std::vector<std::byte> private_data_;
  std::string peer_;
  Connection connection_;
};

}  // namespace

template <class T>
void ListenerState::Handover<T>::match() noexcept {
  for (; !items.empty() && !waiters.empty(); items.pop_front()) waiters.front().succeed(std::move(items.front()));
}

template <class T>
class ListenerState::Wait final : public ValuedOperation<T> {
 public:
  Wait(ListenerState& listener, Handover<T>& handover) noexcept
      : ValuedOperation<T>(&listener.context_), listener_(listener.weak_from_this().lock()), handover_(handover) {
    if (std::is_same_v<T, ConnectRequest> != listener.options_.manual_accept) {
      this->set_error(
          {Errc::invalid_state, "use next_request with the option manual_accept, and accept without it"});
    }
  }

 private:
  void begin() noexcept override {
    if (!listener_->listening()) return this->fail(closed_error());
    handover_.waiters.push_back(*this);
    handover_.match();
  }
  [[nodiscard]] std::string describe() const override { return "accept on " + listener_->address.to_string(); }

  std::shared_ptr<ListenerState> listener_;
  Handover<T>& handover_;
};

ListenerState::ListenerState(ContextState& context, const ListenOptions& options)
    : context_(context), settings_(std::make_shared<Settings>(options.connection)), options_(options) {
  if (options.backlog == 0 || options.max_connections == 0 || options.max_handshakes == 0 ||
      options.handshake_timeout.count() <= 0) {
    throw Error(Errc::invalid_argument,
                "the options backlog, max_connections, max_handshakes and handshake_timeout must be positive");
  }
  if (options.shared_receives > most_shared_receives) {
    throw make_error(Errc::invalid_argument, "the option shared_receives is at most {}, not {}",
                     most_shared_receives, options.shared_receives);
  }
  tag_ = context.dispatcher().add(*this);
  context.retain();
}

ListenerState::~ListenerState() {
  close();
  context_.release();
}

void ListenerState::listen(const Address& wanted) {
  address = wanted;
  const std::vector<SocketAddress> hosts =
      wanted.path.empty() ? usable_for_sockets(wanted.resolve()) : std::vector{address_of_socket_file};
  if (wanted.transport == Transport::shm && !settings_->options.allow_shm) {
    throw Error(Errc::invalid_argument, "the address asks for shm, but the option allow_shm is off");
  }
  // TCP goes first, and picks the port if that is left open.
  for (const Transport transport : {Transport::iwarp, Transport::shm, Transport::verbs}) {
    if (wanted.transport.value_or(transport) != transport) continue;
    if (transport == Transport::shm && !settings_->options.allow_shm) continue;
    try {
      listen_on(transport, hosts);
    } catch (const Error& error) {
      const bool forbidden = forbids_shared_memory(error) || error.native() == EAFNOSUPPORT;
      if (wanted.transport || transport == Transport::iwarp || (transport == Transport::shm && !forbidden)) throw;
      log::write(log::Area::connection, transport == Transport::shm ? log::Level::warn : log::Level::info,
                 "not listening on {}: {}", to_string(transport), error.what());
    }
  }
  std::sort(transports.begin(), transports.end());
  context_.wake_outer_loop();
}

void ListenerState::listen_on(Transport transport, const std::vector<SocketAddress>& hosts) {
  rdma::ListenOptions options{options_.backlog, options_.max_handshakes, options_.handshake_timeout,
                              settings_->route.device, settings_->route.tuning};
  options.socket_path = address.path;
  options.key_file = settings_->route.key_file;
  options.expose_pool_to_other_users = Internals::state(context_.domain())->exposed_to_other_users;
  const std::size_t before = listeners_.size();
  for (SocketAddress host : hosts) {
    const bool last_chance = listeners_.size() == before && host == hosts.back();
    host.port = address.port;
    try {
      address.port =
          listeners_.emplace_back(context_.dispatcher().engine, transport, host, tag_, options).address().port;
    } catch (const Error& error) {
      // A name such as localhost may have an IPv6 address that this host lacks.
      if (last_chance ||
          (error.native() != EADDRNOTAVAIL && error.native() != EAFNOSUPPORT && error.code() != Errc::no_device))
        throw;
    }
  }
  transports.push_back(transport);
}

void ListenerState::close() noexcept {
  if (!listening()) return;
  context_.dispatcher().remove(std::exchange(tag_, 0));
  listeners_.clear();
  accepting_.clear();
  connections_.items.clear();
  requests_.items.clear();
  while (!connections_.waiters.empty()) connections_.waiters.front().fail(closed_error());
  while (!requests_.waiters.empty()) requests_.waiters.front().fail(closed_error());
}

Operation<Connection> ListenerState::accept() {
  context_.check_thread();
  return make_operation<Connection, Wait<Connection>>(*this, connections_);
}

Operation<ConnectRequest> ListenerState::next_request() {
  context_.check_thread();
  return make_operation<ConnectRequest, Wait<ConnectRequest>>(*this, requests_);
}

void ListenerState::on_event(rdma::Event& event) noexcept {
  if (!event.request) return;
  try {
    admit(*event.request, std::move(event.private_data));
  } catch (...) {
    const Error error = current_error();
    log::write(log::Area::connection, log::Level::warn, "rejected a request: {}", error.what());
    event.request->reject(managed::encode_reason(error.what()));
  }
}

/// The link is left as it was if the request is turned down here.
void ListenerState::admit(rdma::Link& link, std::vector<std::byte> private_data) {
  if (accepting_.size() + connections_.items.size() + requests_.items.size() >= options_.backlog) {
    throw make_error(Errc::limit_reached, "the server is busy: its backlog of {} is full", options_.backlog);
  }
  if (admission_.use_count() > options_.max_connections) {
    throw make_error(Errc::limit_reached, "the server is full: max_connections is {}", options_.max_connections);
  }
  std::optional<managed::Greeting> greeting;
  if (settings_->options.mode == Mode::managed)
    private_data = greeting.emplace(managed::Greeting::decode(private_data)).user_data;

  RequestState request{std::move(link),
                       std::move(greeting),
                       std::move(private_data),
                       settings_,
                       Internals::state(context_.domain()),
                       admission_,
                       options_.handshake_timeout,
                       options_.shared_receives};
  if (!options_.manual_accept) {
    std::list<Connection> place(1);
    place.front() = ConnectionState::accept(context_, request, settings_->private_data, *this);
    return accepting_.splice(accepting_.end(), place);
  }
  ConnectRequest handle;
  Internals::state(handle) = std::make_unique<RequestState>(std::move(request));
  requests_.items.push_back(std::move(handle));
  requests_.match();
}

std::list<Connection>::iterator ListenerState::find_accepting(const ConnectionState& connection) noexcept {
  return std::find_if(accepting_.begin(), accepting_.end(),
                      [&](const Connection& handle) { return Internals::state(handle) == &connection; });
}

void ListenerState::on_opened(ConnectionState& connection) noexcept {
  log::write(log::Area::connection, log::Level::info, "accepted {} over {}", connection.name,
             to_string(connection.transport));
  connections_.items.splice(connections_.items.end(), accepting_, find_accepting(connection));
  connections_.match();
}

void ListenerState::on_open_failed(ConnectionState& connection, const Error& error) noexcept {
  log::write(log::Area::connection, log::Level::info, "could not accept {}: {}", connection.name, error.what());
  accepting_.erase(find_accepting(connection));
}

Operation<Connection> accept_request(ContextState& context, ConnectRequest request, Bytes private_data) {
  return make_operation<Connection, Accept>(context, std::move(request), private_data);
}

}  // namespace yonder::detail
