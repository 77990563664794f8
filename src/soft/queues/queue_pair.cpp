#include "soft/queues/queue_pair.hpp"

#include "base/errors.hpp"
#include "base/log.hpp"

namespace yonder::soft {
namespace {

using rdma::EventType;

std::uint64_t next_serial() noexcept {
  static std::atomic<std::uint64_t> last = 0;
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

}  // namespace

QueuePair::QueuePair(std::shared_ptr<Reactor> reactor, std::shared_ptr<NumberAllocator> numbers,
                     const device::QueuePairSetup& setup)
    : WorkQueues(std::move(reactor), setup),
      lock_(reactor_->lock()),
      numbers_(std::move(numbers)),
      domain_(std::static_pointer_cast<ProtectionDomain>(setup.domain)),
      serial_(next_serial()),
      tag_(setup.tag),
      memory_(domain_->keys(), serial_, reactor_->written()) {
  domain_->add_user(reactor_->shared_lock());
  if (!setup.link) return;
  set_link(setup.link);
  const BiasedLock::Guard guard(lock_);
  queue_pair_number = number_.emplace(*numbers_, numbers_->find_number()).value;
}

QueuePair::~QueuePair() {
  const BiasedLock::Guard guard(lock_);
  leave_reactor();
}

void QueuePair::leave_reactor() noexcept {
  QueuePair::close_wire();
  state_ = State::stopped;
  clear();
  wire_.reset();
  dialer_.reset();
  number_.reset();
  began_.unlink();
  ended_.unlink();
}

void QueuePair::reset() noexcept {
  clear();
  state_ = State::reset;
  serial_ = next_serial();
  memory_ = MemoryView(domain_->keys(), serial_, reactor_->written());
  peer = {};
}

void QueuePair::set_link(const std::shared_ptr<device::Link>& link) noexcept {
  link_ = std::static_pointer_cast<Link>(link);
  local_ = link_->local;
  keys_ = link_->keys;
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

rdma::QueuePairStatus QueuePair::status() const {
  using enum rdma::QueuePairState;
  const BiasedLock::Guard guard(lock_);
  rdma::QueuePairStatus status{.type = type,
                               .state = state_ > State::ready ? error
                                        : ready()             ? ready_to_send
                                                              : init,
                               .local = {0, rdma::Gid::of(local_), queue_pair_number},
                               .peer = rdma::Endpoint{.gid = rdma::Gid::of(peer)},
                               .mtu = port_mtu,
                               .drops = drops_,
                               .authenticated = wire_ && keys_,
                               .encrypted = wire_ && wire_->encrypted};
  add_to(status);
  return status;
}

void QueuePair::connect(const rdma::ConnectOptions& options) {
  const BiasedLock::Guard guard(lock_);
  if (state_ != State::idle || link_->incoming) {
    throw Error(Errc::invalid_state, "connect needs a new queue pair that was made from a resolved link");
  }
  state_ = State::connecting;
  reactor_->set_timer(connect_timer_, connect_timeout_ = at_most_a_year(options.timeout));
  try {
    const rdma::RouteOptions& route = route_options();
    if (route.falls_back || route.listener_wait.count() > 0) {
      redial_ = {{options.private_data.begin(), options.private_data.end()},
                 options.reads_in_flight,
                 route.falls_back && transport == Transport::shm,
                 Clock::now() + at_most_a_year(route.listener_wait)};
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

void QueuePair::on_connect_timeout() noexcept {
  stop(make_error(Errc::timed_out, "timed out after {} ms: {}", connect_timeout_.count(),
                  dialer_ ? dialer_->awaited() : "nothing listens there"));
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
  connect_timer_.cancel();
  wire_ = std::move(wire);
  state_ = State::ready;
  fast_path_ = true;
  reactor_->report(began_, {.type = EventType::established, .tag = tag_, .private_data = std::move(private_data)});
}

void QueuePair::on_rejected(std::vector<std::byte> private_data) noexcept {
  stop({Errc::rejected, "the listener rejected the request"});
  ended_.event.private_data = std::move(private_data);
}

void QueuePair::on_dial_failed(const Error& error) noexcept {
  const bool falls_back =
      redial_ && redial_->alternates && transport == Transport::shm && error.code() != Errc::rejected;
  const bool waits = redial_ && error.code() == Errc::refused && Clock::now() < redial_->last_chance;
  if (!falls_back && !waits) return stop(error);
  log::write(log::Area::connection, log::Level::debug, "{} did not connect: {}", to_string(transport),
             error.what());
  // The dialer may be the caller, so it is replaced later.
  if (dialer_) dialer_->close();
  reactor_->set_timer(redial_timer_, std::chrono::milliseconds(falls_back ? 0 : 10));
}

void QueuePair::disconnect() noexcept {
  const BiasedLock::Guard guard(lock_);
  if (!link_) return QueuePair::stop({Errc::closed, "this side disconnected"}, {});
  if (!ready()) return stop({Errc::cancelled, "disconnected before the connection was made"});
  const bool closed = close_wire();
  state_ = State::closing;
  flush();
  if (closed) on_closed({});
}

void QueuePair::on_closed(std::optional<Error> error) noexcept {
  if (state_ != State::closing) return;
  state_ = State::stopped;
  if (!error) error = Error(Errc::closed, "this side disconnected", Scope::connection);
  reactor_->report(ended_, {.type = EventType::disconnected, .tag = tag_, .error = std::move(error)});
}

bool QueuePair::close_wire() noexcept {
  fast_path_ = false;
  abandon_message();
  if (dialer_) dialer_->close();
  connect_timer_.cancel();
  redial_timer_.cancel();
  return !ready() || wire_->close();
}

void QueuePair::stop(const Error& error, std::optional<std::uint64_t> culprit) noexcept {
  if (state_ >= State::closing) return;
  log::write(transport == Transport::shm ? log::Area::shm : log::Area::iwarp, log::Level::debug,
             "queue pair {:#x} stops: {}", queue_pair_number, error.what());
  const bool established = ready() || !link_;
  close_wire();
  state_ = State::stopped;
  if (!established) link_->reject({});
  constexpr std::uint16_t remote_operation_error = 11;  // IBV_WC_REM_OP_ERR
  flush(culprit, code_of(error), error.native() == failed_at_target ? remote_operation_error : 0);
  reactor_->report(ended_, {.type = established ? EventType::disconnected : EventType::connect_failed,
                            .tag = tag_,
                            .error = error.scope() == Scope::device ? error : error.with(Scope::connection),
                            .in_completion = culprit.has_value()});
}

rdma::Posted QueuePair::post_send(std::span<const rdma::SendRequest> requests) noexcept {
  const BiasedLock::Guard guard(lock_);
  const std::uint64_t first = sends_.tail();
  rdma::Posted posted;
  for (const rdma::SendRequest& request : requests) {
    if (!fast_path_ && (posted.error = check(request)) != Errc::ok) break;
    if ((posted.error = enqueue(request)) != Errc::ok) break;
    ++posted.count;
  }
  if (posted.count > 0) fast_path_ ? wire_->on_sends_posted() : dispatch(first);
  return posted;
}

device::StreamReader* QueuePair::open_stream(const device::StreamSetup& setup) {
  const BiasedLock::Guard guard(lock_);
  stream_.emplace(memory_, *setup.buffer, setup.limit, [this, id = setup.id] {
    if (!inside_read_stream_) complete_stream_read(id);
  });
  return this;
}

bool QueuePair::read_stream(const rdma::Piece& into) noexcept {
  const BiasedLock::Guard guard(lock_);
  reactor_->expect_work();
  if (stream_->begin_read(into)) return true;
  if (stream_->has_lost_read()) stop_for_local_memory({});
  inside_read_stream_ = true;
  if (ready()) wire_->on_stream_read();
  inside_read_stream_ = false;
  return !stream_->reading();
}

std::uint32_t QueuePair::withdraw_read() noexcept {
  const BiasedLock::Guard guard(lock_);
  return stream_->withdraw_read();
}

std::uint32_t QueuePair::post_steps(std::span<const device::Step> steps, std::uint64_t first_id) noexcept {
  const std::uint64_t first = sends_.tail();
  enqueue(steps, first_id);
  const auto count = static_cast<std::uint32_t>(sends_.tail() - first);
  if (count > 0) fast_path_ ? wire_->on_sends_posted() : dispatch(first);
  return count;
}

Errc QueuePair::check(const rdma::SendRequest& /*request*/) noexcept {
  return state_ < State::ready ? Errc::invalid_state : Errc::ok;
}

void QueuePair::dispatch(std::uint64_t /*first*/) noexcept { ready() ? wire_->on_sends_posted() : flush(); }

rdma::Posted QueuePair::post_receive(std::span<const rdma::ReceiveRequest> requests) noexcept {
  const BiasedLock::Guard guard(lock_);
  if (state_ == State::reset) [[unlikely]]
    return {0, Errc::invalid_state};
  const rdma::Posted posted = enqueue(requests);
  if (state_ > State::ready) [[unlikely]]
    flush();
  return posted;
}

device::DataPath* QueuePair::data_path() noexcept {
  const BiasedLock::Guard guard(lock_);
  wire_->inline_size = limits.inline_size;
  newest_receive_first_ = true;
  return wire_.get();
}

bool QueuePair::bind(device::Window& window, device::Region& region, std::span<std::byte> slice, Access access,
                     std::uint64_t /*id*/) {
  const BiasedLock::Guard guard(lock_);
  if (state_ < State::ready || type == rdma::QueuePairType::datagram)
    throw Error(Errc::invalid_state, "a window can be bound only once connected");
  reactor_->expect_work();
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

}  // namespace yonder::soft
