// A connection's handshake and keepalive.
#include "base/errors.hpp"
#include "connection/connection_state.hpp"

namespace yonder::detail {
namespace {

struct ReceivePlan {
  std::uint32_t window;
  std::uint32_t size;
};

/// A NIC pins its receives, so by default they are few and small there.
ReceivePlan plan_receives(const ConnectionOptions& options, Transport transport) noexcept {
  if (options.receive_size != 0) return {options.receive_depth, options.receive_size};
  if (transport != Transport::verbs) return {options.receive_depth, 8 << 10};
  return {std::min(options.receive_depth, 20U), options.mode == Mode::managed ? 2U << 10 : 8U << 10};
}

}  // namespace

ConnectionState::ConnectionState(ContextState& owner, const Settings& given, const rdma::Link& link, Opener& opener)
    : context(owner),
      domain(Internals::state(owner.domain())),
      device(domain->connect_through(link.device())),
      settings(given.options),
      capabilities(device.protection.capabilities()),
      transport(link.transport()),
      name(link.peer_address().to_string()),
      peer_address(link.peer_address()),
      opener_(&opener) {
  context.retain();
}

ConnectionState::~ConnectionState() = default;

void ConnectionState::destroy() noexcept {
  ContextState& owner = context;
  delete this;
  owner.release();
}

Connection ConnectionState::create(ContextState& context, const Settings& settings, const rdma::Link& link,
                                   Opener& opener) {
  Connection handle;
  ConnectionState& state = *(Internals::state(handle) = new ConnectionState(context, settings, link, opener));
  state.tag_ = context.dispatcher().add(state);
  state.retain();
  return handle;
}

/// Returns the private data to send.
std::vector<std::byte> ConnectionState::open(rdma::Link& link, Bytes user_data_to_send,
                                             const SharedReceives::Wish& sharing) {
  const auto [window, size] = plan_receives(settings, transport);
  const rdma::DeviceLimits& limits = device.device.attributes().limits;
  send_depth = std::max(settings.send_depth, 2U);  // A large message may take two requests.
  max_message_size = limits.request_size;
  std::vector<std::byte> data(user_data_to_send.begin(), user_data_to_send.end());
  if (managed()) {
    const Remote heartbeat = domain->heartbeat_on(device);
    data = managed::Greeting{static_cast<std::uint8_t>(device.number),
                             static_cast<std::uint16_t>(window),
                             size,
                             settings.max_message_size,
                             heartbeat.address(),
                             heartbeat.key(),
                             std::move(data)}
               .encode();
  }
  // Memory first: while the link is whole, a failure can still be explained to the peer.
  const std::uint32_t receives = inbox.open(window, size, sharing);
  SharedReceives* shared = inbox.shared();
  early_.reserve(receives);
  Transfer::make_spares(*this);
  const std::uint32_t entries = send_depth + (shared == nullptr ? receives : 0);
  queue_ = &context.dispatcher().reserve(device, entries);
  reserved_ = entries;
  pair_ = std::make_unique<rdma::QueuePair>(
      device.protection, std::move(link), queue_->completions,
      shared == nullptr ? queue_->completions : shared->completions(), tag_,
      rdma::QueueLimits{send_depth, receives, std::min(settings.list_length, limits.list_length), 1,
                        Chain::inline_room},
      shared == nullptr ? nullptr : &shared->queue());
  outbox.open(window);
  inbox.begin_receiving();
  context.expect_event();
  return data;
}

Connection ConnectionState::connect(ContextState& context, const Settings& settings, rdma::Link link,
                                    std::chrono::milliseconds timeout, Opener& opener) {
  Connection handle = create(context, settings, link, opener);
  ConnectionState& state = *Internals::state(handle);
  state.move_to(State::address_resolved);
  state.move_to(State::route_resolved);
  const std::vector<std::byte> data = state.open(link, settings.private_data);
  state.pair().connect({.private_data = data, .timeout = timeout});
  return handle;
}

Connection ConnectionState::accept(ContextState& context, RequestState& request, Bytes private_data,
                                   Opener& opener) {
  try {
    Connection handle = create(context, *request.settings, request.link, opener);
    ConnectionState& state = *Internals::state(handle);
    state.move_to(State::connect_request);
    state.admission_ = std::move(request.admission);
    state.private_data = std::move(request.private_data);
    state.reason = fmt::format("the peer chose {}", to_string(state.transport));
    const std::vector<std::byte> data =
        state.open(request.link, private_data, {request.settings, request.shared_receives});
    if (request.greeting) state.meet(*request.greeting);
    state.pair().accept({.private_data = data, .timeout = request.timeout});
    return handle;
  } catch (...) {
    const Error error = current_error();
    request.link.reject(managed::encode_reason(error.what()));
    throw;
  }
}

void ConnectionState::meet(const managed::Greeting& peer) {
  private_data = peer.user_data;
  peer_device = peer.device;
  max_message_size = peer.max_message_size;
  peer_heartbeat_ = {peer.heartbeat_address, 8, peer.heartbeat_key};
  outbox.meet(peer);
}

void ConnectionState::on_event(rdma::Event& event) noexcept {
  if (event.type == rdma::EventType::established) return on_established(event);
  if (opener_ != nullptr) return on_connect_failed(event);
  if (event.type != rdma::EventType::disconnected) return;
  device_cause_ = std::move(event.error);
  stop();
}

void ConnectionState::on_connect_failed(const rdma::Event& event) noexcept {
  Error error = event.error.value_or(Error(Errc::peer_lost, {}));
  try {
    const std::string why = error.code() == Errc::rejected ? managed::decode_reason(event.private_data) : "";
    if (!why.empty()) error = make_error(Errc::rejected, "the listener rejected the request: {}", why);
  } catch (const std::bad_alloc&) {
    error = {Errc::rejected, {}};
  }
  std::exchange(opener_, nullptr)->on_open_failed(*this, error);
}

void ConnectionState::on_established(rdma::Event& event) noexcept {
  try {
    if (state_ == State::route_resolved && managed()) meet(managed::Greeting::decode(event.private_data));
    if (state_ == State::route_resolved && !managed()) private_data = std::move(event.private_data);
  } catch (...) {
    return std::exchange(opener_, nullptr)->on_open_failed(*this, current_error());
  }
  local_address = pair().local_address();
  move_to(State::connected);
  statistics.open(transport, local_address, peer_address);
  outbox.use(rdma::shortcut_of(pair()));
  inbox.use(rdma::shortcut_of(pair()));
  if (managed()) {
    if (peer_device == 0) pair().assume_soft_peer();
    keepalive_ = Keepalive(settings.keepalive, Clock::now());
    // Even without keepalive: on iWARP, the accepting side may not send until this side has.
    probe();
    if (settings.keepalive.count() > 0) context.set_timer(keepalive_timer_, keepalive_.next(Clock::now()));
  }
  // Completions can overtake this event.
  for (const rdma::Completion& completion : std::exchange(early_, {})) inbox.on_completion(completion);
  std::exchange(opener_, nullptr)->on_opened(*this);
}

void ConnectionState::on_completion(const rdma::Completion& completion) noexcept {
  context.samplers.completions.due() ? handle_timed(completion) : handle(completion);
}

void ConnectionState::handle_timed(const rdma::Completion& completion) noexcept {
  context.samplers.completions.time(statistics.completion_time, [&] { handle(completion); });
}

[[gnu::always_inline]] inline void ConnectionState::handle(const rdma::Completion& completion) noexcept {
  if (opener_ != nullptr) [[unlikely]] {
    early_.push_back(completion);  // Has room for every receive.
    return context.expect_event();
  }
  if ((completion.id & receive_flag) != 0) {
    inbox.on_completion(completion);
  } else {
    outbox.on_completion(completion);
  }
  if (!observed_.empty()) [[unlikely]]
    notify_observers();
  if (stopping_) [[unlikely]]
    end_if_drained();
}

/// Reads the peer's heartbeat. Its answer also proves that every earlier Send has arrived.
void ConnectionState::probe() noexcept {
  const bool after_end = end_probed_;
  try {
    Transfer& read = Transfer::make(*this);
    auto operation = Internals::operation<void>(&read);
    read.add_internal_read(nullptr, nullptr, 8, peer_heartbeat_.address(), peer_heartbeat_.key());
    keepalive_.on_probe();
    if (read.launch()) return on_heartbeat(read, after_end);
    const auto observer = [](Transfer& ended, std::uint64_t final) noexcept {
      ended.connection().on_heartbeat(ended, final != 0);
    };
    read.observe(std::move(operation), observer, after_end ? 1 : 0);
  } catch (...) {
    fail(current_error());
  }
}

void ConnectionState::on_heartbeat(const Transfer& probe, bool after_end) noexcept {
  if (probe.error != nullptr) return;
  keepalive_.on_heartbeat(Clock::now(), big_endian(probe.word));
  if (!after_end) return;
  end_confirmed_ = true;
  continue_closing();
}

void ConnectionState::on_keepalive() noexcept {
  const Clock::time_point now = Clock::now();
  const bool busy = std::exchange(progress_at_check_, outbox.progress()) != outbox.progress();
  const Keepalive::Verdict verdict = keepalive_.check(now, busy, traffic());
  if (verdict == Keepalive::Verdict::dead) {
    return fail(
        make_error(Errc::peer_silent,
                   "no sign of life for {} ms: the peer is stopped, or its host or the link is down; if it only "
                   "pauses that long, raise keepalive",
                   settings.keepalive.count()));
  }
  if (verdict == Keepalive::Verdict::probe) probe();
  if (!stopping_) context.set_timer(keepalive_timer_, keepalive_.next(now));
}

}  // namespace yonder::detail
