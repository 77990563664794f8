#include "soft/queues/manual_queue_pair.hpp"

#include "base/errors.hpp"
#include "soft/setup/manual_connector.hpp"
#include "soft/setup/socket.hpp"
#include "soft/udp/sockets.hpp"
#include "soft/udp/wire.hpp"

namespace yonder::soft {
namespace {

using Phase = rdma::QueuePairState;

constexpr Access every_remote_right = Access::read | Access::write | Access::atomic;
/// A NIC retries before it gives up on a peer. Programs that leave Sends behind at their end count on that: the
/// responses that the peer gave on its other queue pairs complete first.
constexpr std::chrono::milliseconds retry_time{200};

Access right_for(rdma::Opcode opcode) noexcept {
  if (is_atomic(opcode)) return Access::atomic;
  if (opcode == rdma::Opcode::send) return Access::none;
  return opcode == rdma::Opcode::read ? Access::read : Access::write;
}

}  // namespace

ManualQueuePair::ManualQueuePair(std::shared_ptr<Reactor> reactor, std::shared_ptr<NumberAllocator> numbers,
                                 const device::QueuePairSetup& setup)
    : QueuePair(std::move(reactor), std::move(numbers), setup),
      psn_(setup.options.psn.value_or(0)),
      queue_key_(setup.options.queue_key),
      confirms_sends_(setup.options.confirm_sends && type == rdma::QueuePairType::reliable) {
  state_ = State::reset;
  transport = setup.options.transport.value_or(Transport::iwarp);
  keys_ = PresharedKeys::load(setup.options.key_file);
  const Egress egress(setup.options.path);
  const BiasedLock::Guard guard(lock_);
  if (type == rdma::QueuePairType::datagram) {
    open_datagram_wire(egress);
  } else {
    NumberAllocator::Slot slot = numbers_->find_slot(*reactor_, egress.listening, setup.options.transport, keys_);
    number_.emplace(*numbers_, slot.number);
    connector_ = std::make_unique<ManualConnector>(*this, std::move(slot));
  }
  queue_pair_number = number_->value;
  local_ = locate(egress.gid, queue_pair_number);
}

ManualQueuePair::~ManualQueuePair() {
  const BiasedLock::Guard guard(lock_);
  retry_timer_.cancel();
  if (connector_) connector_->end();
  leave_reactor();
  connector_.reset();
}

void ManualQueuePair::open_datagram_wire(const Egress& egress) {
  for (int attempt = 0; attempt < port_attempts; ++attempt) {
    Descriptor socket = udp::open_own_socket(egress);
    const std::uint16_t port = local_address_of(socket).port;
    require_usable_port(port);
    // Another queue pair may have the same port on another address.
    if (!numbers_->is_free(number_at(port, datagram_slot))) continue;
    number_.emplace(*numbers_, number_at(port, datagram_slot));
    wire_ = std::make_unique<udp::Wire>(*this, egress, std::move(socket));
    return;
  }
  throw no_free_port();
}

udp::Wire& ManualQueuePair::datagrams() const noexcept { return static_cast<udp::Wire&>(*wire_); }

void ManualQueuePair::take_link(const std::shared_ptr<device::Link>& link) {
  const BiasedLock::Guard guard(lock_);
  if (keys_ && !static_cast<const Link&>(*link).keys)
    throw Error(Errc::invalid_argument, "the queue pair has a key, and the link has none");
  connector_.reset();
  set_link(link);
  if (state_ == State::reset) state_ = State::idle;
}

void ManualQueuePair::add_to(rdma::QueuePairStatus& status) const {
  status.local.psn = psn_;
  status.queue_key = queue_key_;
  if (link_) return;
  status.peer = peer_endpoint_;
  if (state_ <= State::ready) status.state = phase_;
}

void ManualQueuePair::change_state(Phase to, const rdma::MoveOptions& options) {
  const BiasedLock::Guard guard(lock_);
  if (to == Phase::reset) {
    close_wire();
    if (connector_) wire_.reset();
    phase_ = to;
    peer_endpoint_.reset();
    return reset();
  }
  if (to == Phase::error)
    return QueuePair::stop({Errc::closed, "this side moved the queue pair to the error state"}, {});
  if (state_ == State::stopped) {
    throw make_error(Errc::invalid_state, "the queue pair has just failed, and cannot move to {}", to_string(to));
  }
  if (state_ == State::reset) state_ = State::idle;
  if (to == Phase::ready_to_receive) become_ready_to_receive(options);
  if (to == Phase::ready_to_send && phase_ != to) psn_ = options.psn.value_or(psn_);
  if (to != Phase::init) {
    timeout_ = options.timeout;
    receive_wait_ = options.tuning.receive_wait;
  }
  queue_key_ = options.queue_key.value_or(queue_key_);
  phase_ = to;
  update_fast_path();
}

void ManualQueuePair::become_ready_to_receive(const rdma::MoveOptions& options) {
  if (!connector_) {
    datagrams().open();
    state_ = State::ready;
    return;
  }
  memory().limit_peer_to(options.access);
  connector_->begin(*options.peer, options);
  peer_endpoint_ = options.peer;
  if (state_ == State::idle) state_ = State::connecting;
}

void ManualQueuePair::establish(std::unique_ptr<Wire> wire, std::vector<std::byte> private_data) noexcept {
  if (connector_) return connector_->on_answer(std::move(wire), private_data);
  QueuePair::establish(std::move(wire), std::move(private_data));
  // The peer may be any iWARP device. Those confirm no Send, and siw cannot take the empty Read that would.
  if (transport == Transport::iwarp) confirms_sends_ = false;
  fast_path_ = !confirms_sends_;
}

void ManualQueuePair::on_rejected(std::vector<std::byte> private_data) noexcept {
  if (!connector_) return QueuePair::on_rejected(std::move(private_data));
  try {
    on_dial_failed({Errc::rejected, printable(as_text(private_data))});
  } catch (...) {
    on_dial_failed(current_error());
  }
}

void ManualQueuePair::on_dial_failed(const Error& error) noexcept {
  connector_ ? connector_->on_dial_failed(error) : QueuePair::on_dial_failed(error);
}

void ManualQueuePair::on_connected_by_hand(std::unique_ptr<Wire> wire, Transport by,
                                           const ManualHello& theirs) noexcept {
  wire_ = std::move(wire);
  wire_->assume_soft_peer();
  transport = by;
  peer_expects_psn_ = theirs.expected_psn;
  peer_allows_ = theirs.access;
  state_ = State::ready;
  update_fast_path();
  if (!sends_.empty()) dispatch(sends_.head());
}

void ManualQueuePair::update_fast_path() noexcept {
  fast_path_ = ready() && phase_ == Phase::ready_to_send && type == rdma::QueuePairType::reliable &&
               !confirms_sends_ && psn_ == peer_expects_psn_ && allows(peer_allows_, every_remote_right);
}

Errc ManualQueuePair::check(const rdma::SendRequest& request) noexcept {
  if (link_) return QueuePair::check(request);
  if (state_ <= State::ready && phase_ != Phase::ready_to_send) return Errc::invalid_state;
  if (type == rdma::QueuePairType::datagram) return datagrams().address(request);
  const bool needs_response = request.opcode != rdma::Opcode::send && request.opcode != rdma::Opcode::write;
  return needs_response && type == rdma::QueuePairType::unreliable ? Errc::invalid_argument : Errc::ok;
}

void ManualQueuePair::dispatch(std::uint64_t first) noexcept {
  if (state_ > State::ready) return flush();
  if (state_ == State::connecting) return connector_->require_within(timeout_);
  if (state_ == State::peer_gone) return give_up_sends();
  const bool reliable = type == rdma::QueuePairType::reliable;
  if (connector_ && psn_ != peer_expects_psn_) {
    return fail_first_request(make_error(
        Errc::protocol, "wrong PSN: it expects {:06x}, but this side starts at {:06x}", peer_expects_psn_, psn_));
  }
  for (std::uint64_t i = first; i != sends_.tail(); ++i) {
    Work& work = sends_[i];
    work.needs_proof = reliable && (work.needs_proof || confirms_sends_);
    // On shm this side does the access itself. No key is 0, so the request fails when its turn comes.
    if (!allows(peer_allows_, right_for(work.opcode))) work.remote_key = 0;
  }
  wire_->on_sends_posted();
}

void ManualQueuePair::stop(const Error& error, std::optional<std::uint64_t> culprit) noexcept {
  const Errc code = code_of(error);
  const bool peer_left = code == Errc::closed || code == Errc::peer_lost || code == Errc::peer_silent;
  if (state_ == State::peer_gone) return;
  // iWARP's Terminate for this names no request.
  if (!culprit && error.native() == failed_at_target && !sends_.empty()) culprit = sends_.head();
  if (!connector_ || !ready() || !peer_left || culprit) return QueuePair::stop(error, culprit);
  close_wire();
  state_ = State::peer_gone;
  peer_loss_ = error;
  if (!sends_.empty()) give_up_sends();
}

bool ManualQueuePair::close_wire() noexcept {
  retry_timer_.cancel();
  if (connector_) connector_->end();
  return QueuePair::close_wire();
}

void ManualQueuePair::give_up_sends() noexcept {
  if (confirms_sends_) {
    if (!retry_timer_.pending()) reactor_->set_timer(retry_timer_, retry_time);
    return;
  }
  if (type == rdma::QueuePairType::reliable) return fail_for_lost_peer();
  drops_.unsent += sends_.size();
  retire(sends_.tail(), sends_.tail());
}

void ManualQueuePair::fail_for_lost_peer() noexcept {
  fail_first_request(make_error(Errc::peer_lost, "{}", peer_loss_->what()));
}

void ManualQueuePair::fail_first_request(const Error& cause) noexcept {
  Error named = cause;
  try {
    named = cause.prefixed("cannot reach queue pair " + peer_endpoint_->to_string());
  } catch (const std::bad_alloc&) {
    named = cause;
  }
  QueuePair::stop(named, sends_.head());
}

void ManualQueuePair::attach(const rdma::Endpoint& group) {
  const BiasedLock::Guard guard(lock_);
  datagrams().attach(group.gid);
}

void ManualQueuePair::detach(const rdma::Endpoint& group) {
  const BiasedLock::Guard guard(lock_);
  datagrams().detach(group.gid);
}

}  // namespace yonder::soft
