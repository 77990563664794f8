#include "connection/setup/dial.hpp"

#include <list>

#include "base/errors.hpp"
#include "base/log.hpp"
#include "base/socket_address.hpp"
#include "connection/connection_state.hpp"
#include "connection/setup/name_lookup.hpp"

namespace yonder::detail {
namespace {

using std::chrono::milliseconds;

/// In an automatic choice, a NIC that finds no route must not use up the time that iwarp needs.
constexpr milliseconds longest_verbs_attempt{3000};

/// As a destination, "every interface" means this host.
std::vector<SocketAddress> as_destinations(const std::vector<SocketAddress>& addresses) {
  std::vector<SocketAddress> destinations;
  for (const SocketAddress& address : addresses) {
    destinations.push_back(address.is_wildcard() ? SocketAddress{{127, 0, 0, 1}, 0, address.port, false} : address);
    if (address.is_wildcard() && address.ipv6) destinations.emplace_back(address).ip.back() = 1;
  }
  return destinations;
}

class Dial final : public ValuedOperation<Connection>, private Recipient, private Opener {
 public:
  Dial(ContextState& context, std::string_view text, const ConnectionOptions& options) noexcept
      : ValuedOperation(&context) {
    try {
      address_ = Address::parse(text);
      if (address_.port == 0 && address_.path.empty())
        throw make_error(Errc::invalid_argument, "cannot connect to '{}': port 0 is only for listening",
                         printable(text));
      if (address_.transport == Transport::shm && !options.allow_shm) {
        throw Error(Errc::invalid_argument, "the address asks for shm, but the option allow_shm is off");
      }
      settings_ = std::make_unique<Settings>(options);
    } catch (...) {
      set_error(current_error());
    }
  }

  void interrupt(Interruption why) noexcept override { give_up(error_for(why)); }

 private:
  struct Attempt {
    Transport transport;
    SocketAddress peer;
  };

  template <class Action>
  void guarded(Action action) noexcept {
    try {
      action();
    } catch (...) {
      report(current_error());
    }
  }

  void begin() noexcept override {
    guarded([&] {
      tag_ = context_->dispatcher().add(*this);
      deadline_ = Clock::now() + settings_->options.connect_timeout;
      if (!address_.path.empty()) return plan({address_of_socket_file});
      if (const auto numeric = resolve_numeric(address_)) return plan(usable_for_sockets(*numeric));
      context_->set_timer(lookup_timer_, deadline_);
      lookup_.emplace(*context_, address_, [this](const Result<std::vector<SocketAddress>>& found) {
        lookup_timer_.cancel();
        found ? guarded([&] { plan(usable_for_sockets(*found)); }) : report(found.error());
      });
    });
  }

  void on_lookup_overdue() noexcept {
    report({Errc::timed_out, "timed out resolving the name; check the name service, or use a numeric address"});
  }

  void plan(const std::vector<SocketAddress>& addresses) {
    if (address_.transport) passed_over_ = "the address asks for it";
    if (!address_.transport && !settings_->options.allow_shm)
      passed_over_ = "not shm (the option allow_shm is off)";
    for (const Transport transport : {Transport::shm, Transport::verbs, Transport::iwarp}) {
      if (address_.transport.value_or(transport) != transport) continue;
      if (transport == Transport::shm && !settings_->options.allow_shm) continue;
      for (const SocketAddress& peer : as_destinations(addresses)) attempts_.push_back({transport, peer});
    }
    try_next();
  }

  [[nodiscard]] bool iwarp_is_left() const noexcept {
    return std::ranges::count(attempts_, Transport::iwarp, &Attempt::transport) > 0;
  }

  /// An even share of what is left among the addresses of this transport.
  [[nodiscard]] milliseconds time_for_attempt() const noexcept {
    const Transport transport = attempts_.front().transport;
    const auto left = std::max(std::chrono::ceil<milliseconds>(deadline_ - Clock::now()), milliseconds(1));
    // Nothing but a live listener keeps a shm attempt waiting.
    if (transport == Transport::shm) return left;
    const auto alike = std::ranges::count(attempts_, transport, &Attempt::transport);
    // On RoCE, a peer with no RDMA device is silent, and iwarp needs time after that.
    const int parts = transport == Transport::verbs && iwarp_is_left() ? 2 : 1;
    return std::max(left / alike / parts, milliseconds(1));
  }

  void try_next() {
    while (!ended()) {
      try {
        rdma::RouteOptions route = settings_->route;
        route.socket_path = address_.path;
        route.expose_pool_to_other_users = Internals::state(context_->domain())->exposed_to_other_users;
        route.timeout = time_for_attempt();
        if (!address_.transport)
          route.timeout = std::min(route.timeout / 2 + milliseconds(1), longest_verbs_attempt);
        link_.emplace(context_->dispatcher().engine, attempts_.front().transport, attempts_.front().peer, tag_,
                      route);
        return context_->expect_event();
      } catch (const Error& error) {
        note_failure(error);
      }
    }
  }

  void on_event(rdma::Event& event) noexcept override {
    if (!link_) return;
    if (event.error) return on_attempt_failed(*event.error);
    if (event.type != rdma::EventType::route_resolved) return;
    try {
      if (link_->transport() == Transport::verbs) route_ = link_->describe();
      rdma::Link link = *std::exchange(link_, std::nullopt);
      connection_ = ConnectionState::connect(*context_, *settings_, std::move(link), time_for_attempt(), *this);
    } catch (...) {
      on_attempt_failed(current_error());
    }
  }

  void on_open_failed(ConnectionState& /*connection*/, const Error& error) noexcept override {
    on_attempt_failed(error);
  }

  void on_attempt_failed(const Error& error) noexcept {
    if (context_->ended()) return on_context_end();
    guarded([&] {
      note_failure(error);
      try_next();
    });
  }

  void note_failure(const Error& error) {
    const Attempt failed = attempts_.front();
    attempts_.pop_front();
    // It may have been a slow listener on verbs alone.
    if (failed.transport == Transport::verbs && connection_ && error.code() == Errc::timed_out && iwarp_is_left())
      attempts_.push_back(failed);
    link_.reset();
    route_.clear();
    connection_ = {};
    log::write(log::Area::connection, log::Level::debug, "{} over {}: {}", failed.peer.to_string(),
               to_string(failed.transport), error.what());
    // Of one transport's failures, a refusal says the least.
    if (!telling_ || telling_->code() == Errc::refused) telling_ = error;
    if (error.code() == Errc::rejected || error.code() == Errc::out_of_memory || Clock::now() >= deadline_)
      return report(error);
    if (attempts_.empty()) return report(*telling_);
    if (attempts_.front().transport == failed.transport) return;
    passed_over_ += fmt::format("{}not {} ({})", passed_over_.empty() ? "" : "; ", to_string(failed.transport),
                                telling_->what());
    telling_.reset();
  }

  void on_opened(ConnectionState& connection) noexcept override {
    guarded([&] {
      connection.reason =
          fmt::format("{}: {}{}{}", to_string(connection.transport),
                      passed_over_.empty() ? "the listener is on this host, under this user" : passed_over_,
                      route_.empty() ? "" : "; ", route_);
      log::write(log::Area::connection, log::Level::info, "connected to {} over {}", connection.name,
                 connection.reason);
      leave();
      succeed(std::move(connection_));
    });
  }

  void on_context_end() noexcept override { give_up(ContextState::ended_error()); }

  void report(const Error& error) noexcept {
    try {
      give_up(error.prefixed("cannot " + describe()));
    } catch (const std::bad_alloc&) {
      give_up(error);
    }
  }

  void give_up(const Error& error) noexcept {
    leave();
    connection_ = {};
    fail(error);
  }

  void leave() noexcept {
    lookup_timer_.cancel();
    lookup_.reset();
    link_.reset();
    if (tag_ != 0) context_->dispatcher().remove(std::exchange(tag_, 0));
  }

  [[nodiscard]] std::string describe() const override { return "connect to " + address_.to_string(); }

  Address address_;
  std::unique_ptr<Settings> settings_;
  std::uint64_t tag_ = 0;
  Clock::time_point deadline_;
  std::optional<NameLookup> lookup_;
  Timer lookup_timer_ = Timer::calling<&Dial::on_lookup_overdue>(this);
  std::list<Attempt> attempts_;
  std::optional<rdma::Link> link_;
  Connection connection_;
  std::optional<Error> telling_;
  std::string passed_over_;
  std::string route_;
};

}  // namespace

Operation<Connection> dial(ContextState& context, std::string_view address, const ConnectionOptions& options) {
  return make_operation<Connection, Dial>(context, address, options);
}

}  // namespace yonder::detail
