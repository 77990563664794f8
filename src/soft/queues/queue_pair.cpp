#include "soft/queues/queue_pair.hpp"

#include "base/errors.hpp"
#include "base/log.hpp"
#include "soft/setup/manual_connector.hpp"

namespace yonder::soft {
using rdma::EventType;

std::uint64_t QueuePair::next_serial() noexcept {
  static std::atomic<std::uint64_t> last = 0;
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

QueuePair::QueuePair(std::shared_ptr<Reactor> reactor, std::shared_ptr<NumberAllocator> numbers,
                     const device::QueuePairSetup& setup)
    : reactor_(std::move(reactor)),
      lock_(reactor_->lock()),
      domain_(std::static_pointer_cast<ProtectionDomain>(setup.domain)),
      shared_receives_(std::static_pointer_cast<SharedReceiveQueue>(setup.shared_receives)),
      send_completions_(std::static_pointer_cast<CompletionQueue>(setup.sends), setup.limits.send_depth),
      receive_completions_(std::static_pointer_cast<CompletionQueue>(setup.receives), setup.limits.receive_depth),
      serial_(next_serial()),
      tag_(setup.tag),
      sends_(setup.limits.send_depth),
      receives_(shared_receives_ ? 1 : setup.limits.receive_depth,
                shared_receives_ ? shared_receives_->limits.list_length : setup.limits.receive_list_length),
      memory_(domain_->keys(), serial_, reactor_->written()),
      numbers_(std::move(numbers)) {
  type = setup.options.type;
  transport = setup.options.transport.value_or(Transport::iwarp);
  if (setup.link) adopt(setup.link);
  limits = setup.limits;
  limits.inline_size = std::min(limits.inline_size, max_inline_size);
  send_list_stride_ = std::max(limits.send_list_length * sizeof(rdma::Piece),
                               sizeof(rdma::Piece) + round_up(limits.inline_size, 8));
  send_lists_ = std::make_unique_for_overwrite<std::byte[]>(sends_.places() * send_list_stride_);
  domain_->add_user(reactor_->shared_lock());
  take_number(setup);
}

QueuePair::~QueuePair() {
  const BiasedLock::Guard guard(lock_);
  let_go();
  wire_.reset();
  dialer_.reset();
  connector_.reset();
  number_.reset();
  overrun_timer_.cancel();
  began_.unlink();
  ended_.unlink();
}

void QueuePair::adopt(const std::shared_ptr<device::Link>& link) noexcept {
  link_ = std::static_pointer_cast<Link>(link);
  local_ = link_->local;
  transport = link_->transport;
  peer = link_->peer;
  receive_wait_ = link_->tuning.receive_wait;
}

Transport QueuePair::current_transport() const noexcept {
  if (link_ && (link_->incoming || !route_options().falls_back)) return transport;
  const BiasedLock::Guard guard(lock_);
  return transport;
}

SocketAddress QueuePair::local_address() const noexcept {
  const BiasedLock::Guard guard(lock_);
  return local_;
}

void QueuePair::connect(const rdma::ConnectOptions& options) {
  const BiasedLock::Guard guard(lock_);
  if (state_ != State::idle || link_->incoming) {
    throw Error(Errc::invalid_state, "connect needs a new queue pair that was made from a resolved link");
  }
  state_ = State::connecting;
  reactor_->set_timer(timer_, connect_timeout_ = options.timeout);
  try {
    const rdma::RouteOptions& route = route_options();
    if (route.falls_back || route.listener_wait.count() > 0) {
      redial_ = {{options.private_data.begin(), options.private_data.end()},
                 options.reads_in_flight,
                 route.falls_back && transport == Transport::shm,
                 Clock::now() + route.listener_wait};
    }
    dial(options);
  } catch (...) {
    stop(current_error());
  }
}

const rdma::RouteOptions& QueuePair::route_options() const noexcept { return static_cast<Route&>(*link_).options; }

void QueuePair::dial(const rdma::ConnectOptions& options) noexcept {
  try {
    const rdma::RouteOptions& route = route_options();
    const rdma::RouteOptions without_source{.tuning = route.tuning};
    const bool source_is_for_later = route.falls_back && transport == Transport::shm;
    dialer_ = protocol_of(transport).dial(*this, source_is_for_later ? without_source : route, options);
  } catch (...) {
    on_dial_failed(current_error());
  }
}

void QueuePair::dial_again() noexcept {
  if (redial_->alternates) transport = transport == Transport::shm ? Transport::iwarp : Transport::shm;
  dial({.private_data = redial_->private_data, .reads_in_flight = redial_->reads_in_flight});
}

void QueuePair::accept(const rdma::ConnectOptions& options) {
  const BiasedLock::Guard guard(lock_);
  if (state_ != State::idle || !link_->incoming) {
    throw Error(Errc::invalid_state, "accept needs a new queue pair that was made from a request");
  }
  state_ = State::connecting;
  try {
    establish(static_cast<Request&>(*link_).accept(*this, options), {});
  } catch (...) {
    stop(current_error());
  }
}

void QueuePair::establish(std::unique_ptr<Wire> wire, std::vector<std::byte> private_data) noexcept {
  if (connector_) return connector_->on_answer(std::move(wire), private_data);
  timer_.cancel();
  wire_ = std::move(wire);
  state_ = State::ready;
  // The peer may be any iWARP device. Those confirm no Send, and siw cannot take the empty Read that would.
  if (transport == Transport::iwarp) by_hand_.confirms_sends = false;
  plain_ = !by_hand_.confirms_sends;
  reactor_->report(began_, {.type = EventType::established, .tag = tag_, .private_data = std::move(private_data)});
}

void QueuePair::on_rejected(std::vector<std::byte> private_data) noexcept {
  if (connector_) {
    try {
      return on_dial_failed({Errc::rejected, printable(as_text(private_data))});
    } catch (...) {
      return on_dial_failed(current_error());
    }
  }
  stop({Errc::rejected, "the listener rejected the request"});
  ended_.event.private_data = std::move(private_data);
}

void QueuePair::on_dial_failed(const Error& error) noexcept {
  if (connector_) return connector_->on_dial_failed(error);
  const bool falls_back = redial_ && redial_->alternates && transport == Transport::shm;
  const bool waits = redial_ && error.code() == Errc::refused && Clock::now() < redial_->last_chance;
  if (!falls_back && !waits) return halt(error);
  log::write(log::Area::connection, log::Level::debug, "{} did not connect: {}", to_string(transport),
             error.what());
  // The dialer may be the caller, so it is replaced later.
  if (dialer_) dialer_->close();
  reactor_->set_timer(redial_timer_, std::chrono::milliseconds(falls_back ? 0 : 10));
}

void QueuePair::disconnect() noexcept {
  const BiasedLock::Guard guard(lock_);
  if (!link_) return halt({Errc::closed, "this side disconnected"});
  if (!ready()) return halt({Errc::cancelled, "disconnected before the connection was made"});
  const bool parted = let_go();
  state_ = State::parting;
  flush({}, Errc::flushed);
  if (parted) on_parted({});
}

void QueuePair::on_parted(std::optional<Error> error) noexcept {
  if (state_ != State::parting) return;
  state_ = State::stopped;
  if (!error) error = Error(Errc::closed, "this side disconnected", Scope::connection);
  reactor_->report(ended_, {.type = EventType::disconnected, .tag = tag_, .error = std::move(error)});
}

void QueuePair::stop(const Error& error, std::optional<std::uint64_t> culprit) noexcept {
  if (state_ == State::deserted) return;
  const Errc code = code_of(error);
  const bool peer_left = code == Errc::closed || code == Errc::peer_lost || code == Errc::peer_silent;
  connector_&& ready() && peer_left && !culprit ? desert(error) : halt(error, culprit);
}

bool QueuePair::let_go() noexcept {
  plain_ = false;
  marks_.reset();
  end_waiting();
  if (connector_) connector_->end();
  if (dialer_) dialer_->close();
  redial_timer_.cancel();
  return !ready() || wire_->close();
}

void QueuePair::halt(const Error& error, std::optional<std::uint64_t> culprit) noexcept {
  if (state_ >= State::parting) return;
  log::write(transport == Transport::shm ? log::Area::shm : log::Area::iwarp, log::Level::debug,
             "queue pair {:#x} stops: {}", queue_pair_number, error.what());
  const bool established = ready() || !link_;
  let_go();
  state_ = State::stopped;
  if (!established) link_->reject({});
  flush(culprit, code_of(error));
  reactor_->report(ended_, {.type = established ? EventType::disconnected : EventType::connect_failed,
                            .tag = tag_,
                            .error = error.scope() == Scope::device ? error : error.with(Scope::connection),
                            .in_completion = culprit.has_value()});
}

void QueuePair::stop_for_local_memory(std::optional<std::uint64_t> culprit) noexcept {
  stop(bad_local_memory(), culprit);
}

bool QueuePair::bind(device::Window& window, device::Region& region, std::span<std::byte> slice, Access access,
                     std::uint64_t /*id*/) {
  const BiasedLock::Guard guard(lock_);
  if (state_ < State::ready || type == rdma::QueuePairType::datagram)
    throw Error(Errc::invalid_state, "a window can be bound only once connected");
  domain_->bind(window, region, slice, access,
                {serial_, reactor_->shared_lock(), wire_ ? wire_->peer_writer() : std::weak_ptr<PeerWriter>()});
  return true;
}

bool QueuePair::invalidate(device::Window& window, std::uint64_t /*id*/) {
  const BiasedLock::Guard guard(lock_);
  domain_->invalidate(window, serial_);
  return true;
}

void QueuePair::assume_soft_peer() noexcept {
  const BiasedLock::Guard guard(lock_);
  if (wire_) wire_->assume_soft_peer();
}

device::Traffic QueuePair::traffic() const noexcept {
  const BiasedLock::Guard guard(lock_);
  return ready() ? wire_->traffic() : device::Traffic();
}

void QueuePair::on_timeout() noexcept {
  if (state_ == State::deserted) return fail_as_deserted();
  if (ready() && type == rdma::QueuePairType::reliable) return wire_->on_receive_overdue();
  if (ready()) {
    waiting_ = Waiting::in_vain;
    return wire_->on_receive_posted();
  }
  stop(make_error(Errc::timed_out, "timed out after {} ms: {}", connect_timeout_.count(),
                  dialer_ ? dialer_->awaited() : "nothing listens there"));
}

void QueuePair::on_overrun() noexcept { halt(CompletionQueue::overrun_error()); }

}  // namespace yonder::soft
