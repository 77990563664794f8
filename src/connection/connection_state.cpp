#include "connection/connection_state.hpp"

#include <cassert>

#include "base/errors.hpp"
#include "base/log.hpp"
#include "connection/memory/grant_state.hpp"
#include "connection/protocol/state_table.hpp"
#include "rdma/private_calls.hpp"

namespace yonder::detail {
namespace {

static_assert(ReceiveSlots::id_flag << 1 == std::uint64_t{1} << Dispatcher::own_bits);

/// Once all that we sent has arrived, a peer that sends nothing more gets this long to close its side too. Waiting
/// for it without limit would make `close` depend on a peer that may be asleep.
constexpr std::chrono::milliseconds grace_time{250};
/// A device that has not flushed its queues by then loses its queue pair anyway.
constexpr std::chrono::milliseconds drain_time{500};

constexpr std::chrono::milliseconds long_round_trip{1};

DeviceMemory memory_through(const std::shared_ptr<DomainState>& domain, const rdma::Device& device) {
  return {domain, domain->connect_through(device)};
}

/// Nothing takes a buffer back from a NIC but stopping its queue pair.
Capabilities capabilities_of(const DeviceUse& device, Transport transport,
                             const ConnectionOptions& options) noexcept {
  Capabilities capabilities = device.protection.capabilities();
  capabilities.survives_deadlines = options.survive_deadlines && transport != Transport::verbs;
  return capabilities;
}

Error flushed_by(const Error& cause) noexcept {
  return make_error(Errc::flushed, "flushed, because: {}", cause.what()).with(cause.scope());
}

}  // namespace

// The handshake.

ConnectionState::ConnectionState(ContextState& owner, const Settings& given, const rdma::Link& link, Opener& opener)
    : context(owner),
      memory(memory_through(Internals::state(owner.domain()), link.device())),
      device_number(memory.device.number),
      capabilities(capabilities_of(memory.device, link.transport(), given.options)),
      transport(link.transport()),
      send_flags{.prefixed = given.options.mode == Mode::managed},
      name(link.peer_name()),
      peer_address(link.peer_address()),
      opener_(&opener),
      options_(given.options) {
  statistics.set_peer_name(name);
  if (transport == Transport::verbs && capabilities.private_grants)
    spare_windows = std::make_shared<SpareWindows>(SpareWindows{&context, this});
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
  const auto [window, size] = plan_receives(options_, transport, peer_address);
  const DeviceUse& device = memory.device;
  const rdma::DeviceLimits& limits = device.device.attributes().limits;
  const std::uint32_t send_depth = std::max(options_.send_depth, 2U);  // A large message may take two requests.
  max_eager_size = max_message_size = limits.request_size;
  // Without a standby thread, streamed bytes would hold up the peer's other requests while this loop is away.
  const bool streams = managed() && transport != Transport::verbs && context.standby != Standby::off;
  const std::uint32_t stream_window = streams ? managed::stream_window_for(options_.max_held_bytes) : 0;
  std::vector<std::byte> data(user_data_to_send.begin(), user_data_to_send.end());
  if (managed()) {
    flow_ = FlowControl(window, stream_window);
    const Remote heartbeat = memory.domain->heartbeat_on(device);
    data = managed::Greeting{static_cast<std::uint8_t>(device.number),
                             static_cast<std::uint16_t>(window),
                             size,
                             options_.max_message_size,
                             heartbeat.address(),
                             heartbeat.key(),
                             std::move(data),
                             stream_window}
               .encode();
  }
  // Memory first: while the link is whole, a failure can still be explained to the peer.
  inbox.open(options_, transport, window, size, sharing);
  const std::uint32_t receives = inbox.queue().slots().count();
  SharedReceives* shared = inbox.queue().shared();
  early_.reserve(receives);
  Transfer::make_spares(*this);
  const std::uint32_t entries = send_depth + (shared == nullptr ? receives : 0) + (stream_window > 0 ? 1 : 0);
  queue_ = &context.dispatcher().reserve(device, entries);
  reserved_ = entries;
  // A NIC inlines a Send's header and payload as two pieces.
  const std::uint32_t list_length = std::min(std::max(options_.list_length, 2U), limits.list_length);
  pair_ = std::make_unique<rdma::QueuePair>(
      device.protection, std::move(link), queue_->completions,
      shared == nullptr ? queue_->completions : shared->completions(), tag_,
      rdma::QueueLimits{send_depth, receives, list_length, 1, SendQueue::wanted_inline_size},
      shared == nullptr ? nullptr : &shared->queue());
  outbox.open(*pair_, send_depth, tag_);
  inbox.queue().begin(*pair_, *this, tag_);
  if (stream_window > 0) inbox.open_stream(*pair_, stream_window, tag_);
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
  state.pair_->connect({.private_data = data, .timeout = timeout});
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
    state.pair_->accept({.private_data = data, .timeout = request.timeout});
    return handle;
  } catch (...) {
    const Error error = current_error();
    request.link.reject(managed::encode_reason(error.what()));
    throw;
  }
}

void ConnectionState::meet(const managed::Greeting& peer) {
  private_data = peer.user_data;
  peer_device_ = peer.device;
  max_message_size = peer.max_message_size;
  max_eager_size = std::min<std::uint64_t>(max_message_size, peer.receive_size);
  watchdog_.meet(peer);
  flow_.meet(peer.window, transport == Transport::verbs ? 0 : peer.stream_window);
  outbox.meet(peer);
}

void ConnectionState::on_event(rdma::Event& event) noexcept {
  if (event.type == rdma::EventType::established) return on_established(event);
  if (opener_ != nullptr) return on_connect_failed(event);
  if (event.type != rdma::EventType::disconnected) return;
  accounts_.device = std::move(event.error);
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
    if (transport != Transport::verbs) {
      const rdma::QueuePairStatus status = pair_->status();
      authenticated = status.authenticated;
      encrypted = status.encrypted;
    }
  } catch (...) {
    return std::exchange(opener_, nullptr)->on_open_failed(*this, current_error());
  }
  local_address = pair_->local_address();
  statistics.set_security(authenticated, encrypted);
  move_to(State::connected);
  statistics.open(transport, local_address, peer_address, rdma::data_path_of(*pair_));
  outbox.connect(rdma::data_path_of(*pair_), capabilities.survives_deadlines);
  inbox.connect(rdma::data_path_of(*pair_));
  if (managed()) {
    if (peer_device_ == 0) pair_->assume_soft_peer();
    if (traffic().round_trip >= long_round_trip) flow_.return_credits_early();
    watchdog_.start(options_.keepalive);
  }
  // Completions can overtake this event.
  for (const rdma::Completion& completion : std::exchange(early_, {})) inbox.on_completion(completion);
  std::exchange(opener_, nullptr)->on_opened(*this);
}

// Completions, and internal reads.

[[gnu::always_inline]] inline void ConnectionState::handle(const rdma::Completion& completion) noexcept {
  if ((completion.id & ReceiveSlots::id_flag) != 0) {
    inbox.on_completion(completion);
  } else {
    outbox.on_completion(completion);
  }
  if (!ended_reads_.empty()) [[unlikely]]
    tell_observers();
  if (stopping_) [[unlikely]]
    end_if_drained();
}

void ConnectionState::on_completion(const rdma::Completion& completion) noexcept {
  opener_ != nullptr || context.samplers.completions.due() ? handle_rarely(completion) : handle(completion);
}

void ConnectionState::handle_rarely(const rdma::Completion& completion) noexcept {
  if (opener_ == nullptr)
    return context.samplers.completions.time(statistics.completion_time, [&] { handle(completion); });
  early_.push_back(completion);  // Has room for every receive.
  context.expect_event();
}

void ConnectionState::read(const InternalRead& read, ReadObserver& observer, std::uint64_t cookie) noexcept {
  try {
    Transfer& transfer = Transfer::make(*this);
    if (transfer.start_internal(read, observer, cookie)) transfer.tell_observer();
  } catch (...) {
    fail(current_error());
  }
}

void ConnectionState::on_internal_read(Transfer& transfer) noexcept {
  ended_reads_.push_back(transfer);
  schedule_self();
}

void ConnectionState::tell_observers() noexcept {
  while (!ended_reads_.empty()) {
    ended_reads_.pop_front().tell_observer();
    if (!ended()) inbox.deliver();
  }
}

device::Traffic ConnectionState::traffic() const noexcept {
  return pair_ ? rdma::traffic_of(*pair_) : device::Traffic();
}

// The orderly close.

void ConnectionState::move_to(State next) noexcept {
  assert(is_legal_move(state_, next));
  log::write(log::Area::connection, log::Level::debug, "{} over {}: {}", name, to_string(transport),
             to_string(next));
  const bool was_open = std::exchange(state_, next) >= State::connected;
  statistics.state.store(next, std::memory_order_relaxed);
  if (was_open && callbacks_.note(next)) schedule_self();
}

void ConnectionState::close() noexcept {
  if (state_ != State::connected || stopping_) return;
  move_to(State::flushing);
  outbox.begin_closing();
  continue_closing();
}

void ConnectionState::on_peer_end() noexcept {
  peer_closed_ = true;
  state_ == State::connected ? close() : continue_closing();
}

void ConnectionState::continue_closing() noexcept {
  if (stopping_) return;
  if (state_ == State::flushing && (managed() ? !outbox.has_user_work() : outbox.quiet())) {
    move_to(State::closing);
    if (!managed()) return disconnect_orderly();
    outbox.send_end();
  }
  // Nothing else watches a plain peer, and the program has no handle left with which to give up on it.
  if (state_ == State::flushing && !managed() && abandoned_ && options_.keepalive.count() > 0)
    return start_grace(options_.keepalive);
  if (state_ != State::closing || stopping_ || flow_.end_due()) return;
  if (!watchdog_.end_confirmed()) return watchdog_.confirm_end();
  if (peer_closed_ || abandoned_) return disconnect_orderly();
  start_grace(grace_time);
}

void ConnectionState::start_grace(std::chrono::milliseconds time) noexcept {
  if (grace_timer_.pending()) return;
  progress_at_grace_ = progress_of_close();
  traffic_at_grace_ = traffic();
  context.set_timer(grace_timer_, Clock::now() + time + traffic_at_grace_.longest_stall());
}

void ConnectionState::on_grace_over() noexcept {
  const bool active = progress_of_close() != progress_at_grace_ || traffic().flowed_since(traffic_at_grace_);
  active ? continue_closing() : disconnect_orderly();
}

void ConnectionState::disconnect_orderly() noexcept {
  disconnected_orderly_ = true;
  stop();
}

/// A peer that has closed waits for our end or for the response to its probe. And what has not arrived is lost with
/// a NIC's queue pair, or with a closed socket as soon as the peer sends to it.
bool ConnectionState::must_finish_close() const noexcept {
  if (stopping_) return transport == Transport::iwarp && !managed() && disconnected_orderly_ && !accounts_.device;
  if (state_ != (managed() ? State::closing : State::flushing) || watchdog_.end_confirmed()) return false;
  return peer_closed_ || transport == Transport::verbs || traffic().undelivered();
}

// The end, orderly or not.

void ConnectionState::fail(const Error& cause) noexcept {
  if (!stopping_) accounts_.own = cause;
  stop();
}

void ConnectionState::on_failed_request(const rdma::Completion& completion) noexcept {
  accounts_.note_failed_request(completion, memory.device.device.attributes().name);
  stop();
}

void ConnectionState::stop() noexcept {
  if (ended()) return;
  schedule_self();  // To see whether it has drained.
  context.expect_event();
  inbox.halt();
  if (std::exchange(stopping_, true)) return;
  outbox.halt();
  watchdog_.stop();
  grace_timer_.cancel();
  if (pair_) pair_->disconnect();
  // In plain mode, only the device knows when the last messages have left, and it has a limit of its own.
  if (managed() || !disconnected_orderly_) context.set_timer(drain_timer_, Clock::now() + drain_time);
}

void ConnectionState::stop_now(const Error& cause) noexcept {
  if (ended()) return;
  fail(cause);
  end();
}

void ConnectionState::end_if_drained() noexcept {
  const bool explained = accounts_.own || accounts_.device || (disconnected_orderly_ && managed());
  if (!ended() && explained && outbox.drained() && inbox.queue().drained()) end();
}

Error ConnectionState::cause() const noexcept {
  if (cause_) return *cause_;
  // After the peer's last message, or the proof of ours, nothing that we owe or are owed can be lost.
  const bool orderly = !stopping_ || (managed() ? peer_closed_ || watchdog_.end_confirmed()
                                                : accounts_.device && accounts_.hung_up());
  return accounts_.decide(orderly, name);
}

device::DataPath* ConnectionState::data_path() const noexcept {
  return state_ == State::connected && pair_ ? &rdma::data_path_of(*pair_) : nullptr;
}

Error ConnectionState::refusal() const noexcept {
  const Error why = cause();
  return why.code() == Errc::closed || abandoned_ || context.ended() ? why : flushed_by(why);
}

/// The cause is news only once. And a deadline or a cancellation that caused the end was another operation's.
Error ConnectionState::end_of_messages() noexcept {
  const Error why = cause();
  const bool anothers = why.code() == Errc::timed_out || why.code() == Errc::cancelled;
  return anothers || std::exchange(cause_told_, true) ? refusal() : why;
}

Result<> ConnectionState::outcome() const noexcept {
  if (state_ == State::error) return tl::unexpected(cause());
  return {};
}

void ConnectionState::wait_for_end(OperationState& waiter) noexcept {
  if (!ended()) return end_waiters_.push_back(waiter);
  state_ == State::error ? waiter.fail(cause().with(Outcome::unknown)) : waiter.finish();
}

void ConnectionState::end() noexcept {
  tell_observers();
  const Error why = cause_.emplace(cause());
  const bool orderly = why.code() == Errc::closed && state_ >= State::connected;
  if (orderly && state_ == State::connected) move_to(State::flushing);
  if (orderly && state_ == State::flushing) move_to(State::closing);
  move_to(orderly ? State::closed : State::error);
  if (!orderly && !abandoned_) log::write(log::Area::connection, log::Level::info, "{}", why.what());

  drain_timer_.cancel();
  inbox.close_stream();
  statistics.close();
  pair_.reset();
  if (spare_windows) std::exchange(spare_windows, nullptr)->connection = nullptr;
  if (queue_ != nullptr) queue_->reserved -= reserved_;
  admission_.reset();
  outbox.fail_all(why, why.code() == Errc::closed || why.code() == Errc::cancelled ? why : flushed_by(why));
  tell_observers();
  for (const rdma::Completion& completion : std::exchange(early_, {})) inbox.discard(completion);
  inbox.end(why);
  while (!end_waiters_.empty()) wait_for_end(end_waiters_.front());
  if (tag_ == 0) return;
  context.dispatcher().remove(std::exchange(tag_, 0));
  // The context's reference ends from the loop, since the caller may be using this object.
  schedule_self();
  --references_;
}

void ConnectionState::on_context_end() noexcept {
  stop_now(ContextState::ended_error());
  if (opener_ != nullptr) std::exchange(opener_, nullptr)->on_open_failed(*this, ContextState::ended_error());
}

void ConnectionState::abandon() noexcept {
  if (context.origin.inherited()) return leave_alone(this);
  abandoned_ = true;
  opener_ = nullptr;
  callbacks_.clear();
  user_data.reset();
  if (!ended()) {
    const Error why = make_error(Errc::cancelled, "{}: the connection was destroyed", name).with(Scope::connection);
    if (state_ < State::connected || outbox.has_user_work() || !inbox.cancel_waiting(why)) {
      stop_now(why);
    } else {
      while (!end_waiters_.empty()) end_waiters_.front().fail(why);
      state_ == State::connected ? close() : continue_closing();
      context.wake_outer_loop();
    }
  }
  release();
}

// What runs from the loop.

void ConnectionState::schedule_self() noexcept {
  if (Runnable::linked() || context.is_gone()) return;
  retain();
  context.schedule(*this);
}

void ConnectionState::run() noexcept {
  tell_observers();
  if (stopping_ && !ended()) inbox.queue().collect();
  if (stopping_) end_if_drained();
  callbacks_.tell_changes(context);
  if (ended()) callbacks_.tell_end(context, outcome());
  release();
}

void ConnectionState::discard() noexcept {
  callbacks_.clear();
  release();
}

void ConnectionState::tell_timed(OperationState& operation) noexcept {
  retain();
  context.samplers.callbacks.time(statistics.callback_time, [&] { operation.tell(); });
  release();
}

}  // namespace yonder::detail
