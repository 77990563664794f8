// The states of a queue pair that has no link.
#include "base/errors.hpp"
#include "soft/queues/queue_pair.hpp"
#include "soft/setup/manual_connector.hpp"
#include "soft/setup/socket.hpp"
#include "soft/udp/wire.hpp"

namespace yonder::soft {
namespace {

using Phase = rdma::QueuePairState;

constexpr Access every_remote_right = Access::read | Access::write | Access::atomic;
/// A NIC retries before it gives up on a peer. Programs that leave Sends behind at their end count on that: the
/// answers that the peer gave on its other queue pairs complete first.
constexpr std::chrono::milliseconds retry_time{200};

Access right_for(rdma::Opcode opcode) noexcept {
  if (is_atomic(opcode)) return Access::atomic;
  if (opcode == rdma::Opcode::send) return Access::none;
  return opcode == rdma::Opcode::read ? Access::read : Access::write;
}

}  // namespace

udp::Wire& QueuePair::datagrams() const noexcept { return static_cast<udp::Wire&>(*wire_); }

void QueuePair::take_number(const device::QueuePairSetup& setup) {
  const std::optional<Egress> egress = link_ ? std::nullopt : std::optional(Egress(setup.options.path));
  const BiasedLock::Guard guard(lock_);
  try {
    if (!egress) {
      number_.emplace(*numbers_, numbers_->find_number());
    } else if (type == rdma::QueuePairType::datagram) {
      open_datagram_wire(*egress);
    } else {
      NumberAllocator::Slot slot = numbers_->find_slot(*reactor_, egress->listening, setup.options.transport);
      number_.emplace(*numbers_, slot.number);
      connector_ = std::make_unique<ManualConnector>(*this, std::move(slot));
    }
  } catch (...) {
    number_.reset();
    throw;
  }
  queue_pair_number = number_->value;
  if (!egress) return;
  local_ = locate(egress->gid, queue_pair_number);
  by_hand_ = {.psn = setup.options.psn.value_or(0),
              .queue_key = setup.options.queue_key,
              .confirms_sends = setup.options.confirm_sends && type == rdma::QueuePairType::reliable};
}

void QueuePair::open_datagram_wire(const Egress& egress) {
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

void QueuePair::take_link(const std::shared_ptr<device::Link>& link) {
  const BiasedLock::Guard guard(lock_);
  connector_.reset();
  adopt(link);
}

rdma::QueuePairStatus QueuePair::status() const {
  const BiasedLock::Guard guard(lock_);
  rdma::QueuePairStatus status{.type = type,
                               .state = state_ > State::ready ? Phase::error : by_hand_.phase,
                               .local = {0, rdma::Gid::of(local_), queue_pair_number, by_hand_.psn},
                               .peer = by_hand_.peer,
                               .mtu = port_mtu,
                               .queue_key = by_hand_.queue_key,
                               .drops = drops_};
  if (!link_) return status;
  if (state_ <= State::ready) status.state = ready() ? Phase::ready_to_send : Phase::init;
  status.peer = rdma::Endpoint{.gid = rdma::Gid::of(peer)};
  return status;
}

void QueuePair::change_state(Phase to, const rdma::MoveOptions& options) {
  const BiasedLock::Guard guard(lock_);
  if (to == Phase::reset) return reset();
  if (to == Phase::error) return halt({Errc::closed, "this side moved the queue pair to the error state"});
  if (state_ == State::stopped) {
    throw make_error(Errc::invalid_state, "the queue pair has just failed, and cannot move to {}", to_string(to));
  }
  if (to == Phase::ready_to_receive) become_ready_to_receive(options);
  if (to == Phase::ready_to_send && by_hand_.phase != to) by_hand_.psn = options.psn.value_or(by_hand_.psn);
  if (to != Phase::init) {
    by_hand_.timeout = options.timeout;
    receive_wait_ = options.tuning.receive_wait;
  }
  by_hand_.queue_key = options.queue_key.value_or(by_hand_.queue_key);
  by_hand_.phase = to;
  update_plain();
}

void QueuePair::become_ready_to_receive(const rdma::MoveOptions& options) {
  if (!connector_) {
    datagrams().open();
    state_ = State::ready;
    return;
  }
  memory_.limit_peer_to(options.access);
  connector_->begin(*options.peer, options);
  by_hand_.peer = options.peer;
  if (state_ == State::idle) state_ = State::connecting;
}

void QueuePair::reset() noexcept {
  let_go();
  if (connector_) wire_.reset();
  sends_.rewind();
  // One that came from a shared queue is not this queue pair's to forget.
  if (!shared_receives_) receives_.rewind();
  state_ = State::idle;
  overrun_timer_.cancel();
  serial_ = next_serial();
  memory_ = MemoryView(domain_->keys(), serial_, reactor_->written());
  peer = {};
  by_hand_.phase = Phase::reset;
  by_hand_.peer.reset();
}

void QueuePair::on_connected_by_hand(std::unique_ptr<Wire> wire, Transport by, const ManualHello& theirs) noexcept {
  wire_ = std::move(wire);
  wire_->assume_soft_peer();
  transport = by;
  by_hand_.expected_psn = theirs.expected_psn;
  by_hand_.peer_allows = theirs.access;
  state_ = State::ready;
  update_plain();
  dispatch(sends_.head());
}

void QueuePair::update_plain() noexcept {
  plain_ = ready() && by_hand_.phase == Phase::ready_to_send && type == rdma::QueuePairType::reliable &&
           !by_hand_.confirms_sends && by_hand_.psn == by_hand_.expected_psn &&
           allows(by_hand_.peer_allows, every_remote_right);
}

Errc QueuePair::vet(const rdma::SendRequest& request) noexcept {
  if (state_ <= State::ready && (link_ ? !ready() : by_hand_.phase != Phase::ready_to_send))
    return Errc::invalid_state;
  if (type == rdma::QueuePairType::datagram) return datagrams().address(request);
  const bool needs_answer = request.opcode != rdma::Opcode::send && request.opcode != rdma::Opcode::write;
  return needs_answer && type == rdma::QueuePairType::unreliable ? Errc::invalid_argument : Errc::ok;
}

void QueuePair::dispatch(std::uint64_t first) noexcept {
  if (first == sends_.tail()) return;
  if (state_ > State::ready) return flush({}, Errc::flushed);
  if (state_ == State::connecting) return connector_->require_within(by_hand_.timeout);
  if (state_ == State::deserted) return give_up_sends();
  const bool reliable = type == rdma::QueuePairType::reliable;
  if (connector_ && by_hand_.psn != by_hand_.expected_psn) {
    return fail_first_request(make_error(Errc::protocol,
                                         "wrong PSN: it expects {:06x}, but this side starts at {:06x}",
                                         by_hand_.expected_psn, by_hand_.psn));
  }
  for (std::uint64_t i = first; i != sends_.tail(); ++i) {
    Work& work = sends_[i];
    work.needs_proof = reliable && (work.needs_proof || by_hand_.confirms_sends);
    // On shm this side does the access itself. No key is 0, so the request fails when its turn comes.
    if (!allows(by_hand_.peer_allows, right_for(work.opcode))) work.remote_key = 0;
  }
  wire_->on_sends_posted();
}

void QueuePair::desert(const Error& cause) noexcept {
  let_go();
  state_ = State::deserted;
  by_hand_.desertion = cause;
  if (!sends_.empty()) give_up_sends();
}

void QueuePair::give_up_sends() noexcept {
  if (by_hand_.confirms_sends) {
    if (!timer_.pending()) reactor_->set_timer(timer_, retry_time);
    return;
  }
  if (type == rdma::QueuePairType::reliable) return fail_as_deserted();
  drops_.unsent += sends_.size();
  retire(sends_.tail(), sends_.tail());
}

void QueuePair::fail_as_deserted() noexcept {
  fail_first_request(make_error(Errc::peer_lost, "{}", by_hand_.desertion->what()));
}

void QueuePair::fail_first_request(const Error& cause) noexcept {
  Error named = cause;
  try {
    named = cause.prefixed("cannot reach queue pair " + by_hand_.peer->to_string());
  } catch (const std::bad_alloc&) {
    named = cause;
  }
  halt(named, sends_.head());
}

void QueuePair::attach(const rdma::Endpoint& group) {
  const BiasedLock::Guard guard(lock_);
  datagrams().attach(group.gid);
}

void QueuePair::detach(const rdma::Endpoint& group) {
  const BiasedLock::Guard guard(lock_);
  datagrams().detach(group.gid);
}

}  // namespace yonder::soft
