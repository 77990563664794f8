#include "soft/shm/wire.hpp"

namespace yonder::soft::shm {
namespace {

/// The bytes moved in one call, so that other connections get their turn; and while one of those has small
/// messages.
constexpr std::size_t most_moved = 1 << 20;
constexpr std::size_t most_in_a_hurry = 16 << 10;
/// Polls of a cell by a patient receive: about half a microsecond, and two.
constexpr unsigned polls_before_flush = 512;
constexpr unsigned patient_polls = 2048;
constexpr std::uint32_t cells_to_prefetch = 8;

}  // namespace

Wire::Wire(QueuePair& pair, std::shared_ptr<Session> session, PeerMemory peer, std::uint64_t peer_number,
           bool light)
    : soft::Wire(pair.reactor()),
      pair_(pair),
      lock_(reactor_.lock()),
      duplex_(std::move(session), reactor_.has_standby()),
      direct_(std::move(peer), duplex_, peer_number, light),
      requester_(pair, duplex_, direct_),
      responder_(pair, duplex_, direct_.peer, requester_) {
  watch(duplex_.session()->socket, EPOLLIN);
  activate();
}

Wire::~Wire() { unwatch(); }

/// Within the call. If it cannot, posting the step reports whatever is wrong with it.
[[gnu::always_inline]] inline bool Wire::execute(const device::Step& step, std::size_t steps_left) noexcept {
  if (step.opcode != rdma::Opcode::send) {
    if (step.size > DirectAccess::longest_copy) return false;
    for (bool looked_up = false; !direct_.execute(step); looked_up = true) [[unlikely]] {
      if (looked_up || !look_up(step)) return false;
    }
    return true;
  }
  if (step.size > Lane::largest_payload || prefers_zero_copy(step, steps_left) || duplex_.in.ended.load() != 0 ||
      !duplex_.writer.write_send(requester_.spare_number(),
                                 std::as_bytes(std::span(&step.prefix, 1)).first(step.prefix_size()),
                                 {step.data, step.size})) {
    return false;
  }
  sent_last_ = true;
  duplex_.announce_change(wants_records);
  return true;
}

bool Wire::look_up(const device::Step& step) noexcept {
  if (direct_.check(step.opcode, step.remote_key, step.remote_address, step.size) != Fault::none ||
      !direct_.peer.reachable()) {
    return false;
  }
  mapped_key_ = step.remote_key;
  mapped_offset_ = address_of(direct_.peer.at(step.remote_address)) - step.remote_address;
  return true;
}

device::Submitted Wire::submit(std::span<const device::Step> steps, std::uint64_t first_id) noexcept {
  const BiasedLock::Guard guard(lock_);
  wake_up();
  std::uint32_t done = 0;
  if (pair_.sends().empty() && !duplex_.hung_up()) [[likely]] {
    while (execute(steps[done], steps.size() - done)) {
      if (++done == steps.size()) return {done, 0};
    }
  }
  return {done, pair_.post_steps(steps.subspan(done), first_id)};
}

device::Received Wire::receive(device::Prefix mask, std::byte* into, std::size_t room, bool patient) noexcept {
  const BiasedLock::Guard guard(lock_);
  if (duplex_.hung_up()) return {};
  if (records_per_poll_ != 0) [[unlikely]] {
    records_per_poll_ = 1;
    if (!pair_.receives_polled() || !responder_.between_sends()) return {};
  }
  wake_up();
  // The fence of a flush would hold up what comes next, so that waits until the answer is late.
  const Cell* cell = duplex_.reader.await(patient ? polls_before_flush : 1);
  if (cell == nullptr) [[unlikely]] {
    if (duplex_.has_unannounced(wants_records)) duplex_.flush();
    if (patient) cell = duplex_.reader.await(patient_polls);
    if (cell == nullptr) return {device::Received::Status::nothing_yet};
  }
  // After a message of ours, a reply will probably follow this one; after another of the peer's, more of those.
  if (std::exchange(sent_last_, false)) {
    claim_line(duplex_.writer.cell_ahead(0));
  } else {
    __builtin_prefetch(duplex_.reader.cell_ahead(cells_to_prefetch));
  }
  const device::Received found = responder_.match_send(*cell, mask, {into, room});
  const bool done = found.status == device::Received::Status::done;
  records_per_poll_ = done ? 0 : 1;
  if (!done) return found;
  duplex_.announce_change(wants_room);
  if (responder_.take_urgency()) transmit();
  return found;
}

void Wire::on_ready(std::uint32_t /*events*/) noexcept {
  if (!duplex_.session()->drain()) {
    duplex_.hang_up();
    unwatch();
  }
  wake_up();
  poll();
}

std::size_t Wire::turn_budget() const noexcept { return must_hurry() ? most_in_a_hurry : most_moved; }

void Wire::note_moved(std::size_t bytes) noexcept {
  if (bytes >= most_in_a_hurry) note_stream();
}

bool Wire::poll() noexcept {
  if (duplex_.has_unannounced()) duplex_.flush();
  // Looked at first: whatever the peer wrote before it ended is then seen below.
  const bool ended = duplex_.peer_ended();
  bool worked = false;
  if (!responder_.blocked() && duplex_.reader.peek() != nullptr) {
    std::size_t moved = 0;
    worked = records_per_poll_ == 0 || responder_.receive(records_per_poll_, turn_budget(), moved);
    note_moved(moved);
    if (worked) records_per_poll_ = std::min(2 * records_per_poll_ + 1, most_per_poll);
  }
  if (responder_.has_work() || requester_.has_work()) worked = transmit() || worked;
  if (ended && !worked) [[unlikely]]
    follow_peer_end();
  return worked;
}

/// Responses and requests take turns.
bool Wire::transmit() noexcept {
  duplex_.out_of_room = false;
  bool worked = false;
  const std::size_t budget = turn_budget();
  std::size_t moved = 0;
  for (; moved < budget && pair_.ready() && !duplex_.peer_ended(); moved += 256) {
    const bool responded = responder_.has_work() && responder_.advance(moved);
    const bool requested = pair_.ready() && requester_.has_work() && requester_.advance(budget, moved);
    if (!responded && !requested) break;
    worked = true;
  }
  note_moved(moved);
  over_budget_ = moved >= budget && requester_.has_work();
  return worked;
}

bool Wire::park() noexcept {
  direct_.peer.drop_freed();
  duplex_.go_to_sleep();
  if (!poll()) return true;
  duplex_.wake_up();
  return false;
}

void Wire::on_sends_posted() noexcept {
  wake_up();
  // Or each completion of a stream would buy it another budget in the same turn.
  if (!over_budget_) transmit();
}

void Wire::on_receive_posted() noexcept {
  responder_.unblock();
  wake_up();
}

void Wire::on_receive_overdue() noexcept {
  const Cell* waiting = duplex_.reader.peek();
  responder_.refuse(Fault::no_receive, waiting == nullptr ? 0 : waiting->record.number);
}

void Wire::follow_peer_end() noexcept {
  // Sends that wait for a receive are still delivered, unless a request of ours would wait with them.
  if (!pair_.ready() || (responder_.blocked() && (expects_receives_ || pair_.sends().empty()))) return;
  const Duplex::Ending ending = duplex_.peers_ending();
  if (!ending.orderly)
    return pair_.stop({Errc::peer_lost, "the peer's process ended without closing the connection"});
  if (ending.fault == Fault::none) return pair_.stop({Errc::closed, "the peer disconnected"});
  ending.in_own_request ? pair_.stop(refused_here(ending.fault))
                        : requester_.on_refused(ending.fault, ending.number);
}

bool Wire::close() noexcept {
  unwatch();
  duplex_.end();
  pair_.domain().drop_peer(*duplex_.session());
  return true;
}

}  // namespace yonder::soft::shm
