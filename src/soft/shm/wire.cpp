#include "soft/shm/wire.hpp"

namespace yonder::soft::shm {
namespace {

/// The bytes moved in one call, so that other connections get their turn; and while one of those has small
/// messages.
constexpr std::size_t most_moved = 1 << 20;
constexpr std::size_t most_beside_messages = 16 << 10;
/// Polls of a cell by a patient receive: about half a microsecond, and two.
constexpr unsigned polls_before_flush = 512;
constexpr unsigned patient_polls = 2048;
constexpr std::uint32_t cells_to_prefetch = 8;
constexpr unsigned most_eager_uses = 8;

bool is_small(const device::Step& send) noexcept { return send.flags.prefixed && send.size <= room_after_prefix; }

}  // namespace

Wire::Wire(QueuePair& pair, std::shared_ptr<Session> session, PeerMemory peer, std::uint64_t peer_number,
           bool light)
    : soft::Wire(pair.reactor()),
      pair_(pair),
      lock_(reactor_.lock()),
      duplex_(std::move(session)),
      direct_(std::move(peer), duplex_, peer_number, light),
      requester_(pair, duplex_, direct_),
      responder_(pair, duplex_, direct_.peer, requester_) {
  shares_pool = true;
  served = &duplex_.in.accesses;
  requested = &duplex_.out.accesses;
  watch(duplex_.session()->socket, EPOLLIN);
  activate();
}

Wire::~Wire() { unwatch(); }

// Both calls of the data path begin with a fast path, for one step on a wire that is in use. For a word or a small
// Send it calls nothing but at its very end, so it saves no register.

[[gnu::always_inline]] inline bool Wire::enter_fast_path() noexcept {
  return lock_.try_enter() && fast_path_.load(std::memory_order_relaxed);
}

template <class Answer>
[[gnu::always_inline]] inline Answer Wire::leave_fast_path(Answer answer, std::uint32_t wish) noexcept {
  keep_active();
  if (wish != 0 && duplex_.note_change(wish)) [[unlikely]]
    return flush_and_leave(answer);
  lock_.leave();
  return answer;
}

template <class Answer>
[[gnu::noinline]] Answer Wire::flush_and_leave(Answer answer) noexcept {
  duplex_.flush();
  lock_.leave();
  return answer;
}

/// A call or two between sleeps pay for their fences, and so need no standby thread.
void Wire::count_use() noexcept {
  if (duplex_.lazy || !reactor_.has_standby() || ++uses_since_sleep_ <= most_eager_uses) return;
  duplex_.lazy = true;
  reactor_.expect_work();
}

void Wire::open_fast_path() noexcept {
  count_use();
  fast_path_.store(
      lock_.has_fast_path() && direct_.light() && duplex_.lazy && pair_.sends().empty() && !duplex_.hung_up(),
      std::memory_order_relaxed);
}

device::Submitted Wire::submit(std::span<const device::Step> steps, std::uint64_t first_id) noexcept {
  using rdma::Opcode;
  if (steps.size() != 1) return submit_run(steps, first_id);
  const device::Step& step = steps[0];
  if (step.opcode == Opcode::send) return submit_one<Opcode::send, false>(step, first_id);
  if (step.opcode == Opcode::read)
    return step.size == 8 ? submit_one<Opcode::read, true>(step, first_id)
                          : submit_one<Opcode::read, false>(step, first_id);
  if (step.opcode == Opcode::write)
    return step.size == 8 ? submit_one<Opcode::write, true>(step, first_id)
                          : submit_one<Opcode::write, false>(step, first_id);
  return step.opcode == Opcode::fetch_add ? submit_one<Opcode::fetch_add, true>(step, first_id)
                                          : submit_one<Opcode::compare_swap, true>(step, first_id);
}

template <rdma::Opcode Which, bool Word>
device::Submitted Wire::submit_one(const device::Step& step, std::uint64_t first_id) noexcept {
  if (enter_fast_path()) [[likely]] {
    if constexpr (Which == rdma::Opcode::send) {
      if (is_small(step) && duplex_.in.ended.load() == 0 && duplex_.writer.has_room()) [[likely]] {
        duplex_.writer.write_small_send(requester_.spare_number(), step.prefix, {step.data, step.size});
        sent_last_ = true;
        return leave_fast_path(device::Submitted{1, 0}, wants_records);
      }
    } else if ((Word || step.size <= DirectAccess::longest_copy) &&
               direct_.execute_one<Which>(step, Word ? 8 : step.size, true)) [[likely]] {
      return leave_fast_path(device::Submitted{1, 0});
    }
  }
  lock_.leave();
  return submit_run({&step, 1}, first_id);
}

device::Submitted Wire::submit_run(std::span<const device::Step> steps, std::uint64_t first_id) noexcept {
  BiasedLock::Guard guard(lock_);
  if (!fast_path_.load(std::memory_order_relaxed)) {
    wake_up();
    open_fast_path();
    if (!pair_.sends().empty() || duplex_.hung_up()) return {0, pair_.post_steps(steps, first_id)};
  }
  keep_active();
  // What cannot be done here is posted, which reports whatever is wrong with it.
  std::span<const device::Step> left = steps;
  for (bool looked_up = false; !left.empty();) {
    const bool send = left[0].opcode == rdma::Opcode::send;
    const std::size_t count = send ? write_sends(left) : direct_.execute(left);
    if (count == 0 && (send || looked_up || !look_up(left[0]))) break;
    looked_up = count == 0;
    left = left.subspan(count);
  }
  return {static_cast<std::uint32_t>(steps.size() - left.size()),
          left.empty() ? 0 : pair_.post_steps(left, first_id)};
}

/// Copies the Sends at the front to the lane, and gives their number.
std::size_t Wire::write_sends(std::span<const device::Step> steps) noexcept {
  if (duplex_.in.ended.load() != 0) return 0;
  LaneWriter writer = duplex_.writer;  // A copy stays in registers.
  const std::uint16_t number = requester_.spare_number();
  auto step = steps.begin();
  for (; step != steps.end() && step->opcode == rdma::Opcode::send; ++step) {
    if (is_small(*step)) [[likely]] {
      if (!writer.has_room()) break;
      writer.write_small_send(number, step->prefix, {step->data, step->size});
    } else if (step->size > Lane::largest_payload ||
               prefers_zero_copy(*step, static_cast<std::size_t>(steps.end() - step)) ||
               !writer.write_send(number, step->flags.prefixed ? &step->prefix : nullptr,
                                  {step->data, step->size})) {
      break;
    }
  }
  duplex_.writer = writer;
  sent_last_ = true;
  duplex_.announce_change(wants_records);
  return static_cast<std::size_t>(step - steps.begin());
}

bool Wire::look_up(const device::Step& step) noexcept {
  if (step.size > DirectAccess::longest_copy || step.streamed() ||
      direct_.check(step.opcode, step.remote_key, step.remote_address, step.size) != Fault::none ||
      !direct_.peer.reachable()) {
    return false;
  }
  mapped_key_ = step.remote_key;
  mapped_offset_ = address_of(direct_.peer.at(step.remote_address)) - step.remote_address;
  return true;
}

/// A message has come. After one of ours, a reply will probably follow; after another of the peer's, more of those.
[[gnu::always_inline]] inline void Wire::prefetch_next_cell() noexcept {
  if (std::exchange(sent_last_, false)) {
    claim_line(duplex_.writer.cell_ahead(0));
  } else {
    __builtin_prefetch(duplex_.reader.cell_ahead(cells_to_prefetch));
  }
}

device::Received Wire::receive(device::Prefix mask, std::byte* into, std::size_t room, bool patient) noexcept {
  if (enter_fast_path() && records_per_poll_ == 0) [[likely]] {
    // The fence of a flush would hold up what comes next, so that waits until the answer is late.
    if (const Cell* cell = duplex_.reader.await(patient ? polls_before_flush : 1)) [[likely]] {
      prefetch_next_cell();
      const std::size_t size = Responder::small_send_size(*cell);
      const auto prefix = snapshot<device::Prefix>(cell->body.data());
      if (size <= room_after_prefix && size <= room && (prefix & mask) == 0) [[likely]] {
        copy_few_bytes(into, cell->body.data() + sizeof(prefix), size);
        duplex_.reader.consume();
        return leave_fast_path(device::Received{device::Received::Status::done, prefix, size}, wants_room);
      }
    }
  }
  lock_.leave();
  return match_receive(mask, into, room, patient);
}

device::Received Wire::match_receive(device::Prefix mask, std::byte* into, std::size_t room,
                                     bool patient) noexcept {
  BiasedLock::Guard guard(lock_);
  if (duplex_.hung_up()) return {};
  if (records_per_poll_ != 0) [[unlikely]] {
    records_per_poll_ = 1;
    if (!pair_.receives_polled() || !responder_.between_sends()) return {};
  }
  wake_up();
  if (!fast_path_.load(std::memory_order_relaxed)) open_fast_path();
  const Cell* cell = duplex_.reader.peek();
  if (cell == nullptr) {
    if (duplex_.has_unannounced(wants_records)) duplex_.flush();
    if (patient) cell = duplex_.reader.await(patient_polls);
    if (cell == nullptr) return {device::Received::Status::nothing_yet};
  }
  prefetch_next_cell();
  device::Received found = responder_.match_send(*cell, mask, {into, room});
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
    close_fast_path();
    unwatch();
  }
  wake_up();
  poll();
}

std::size_t Wire::turn_budget() const noexcept { return delays_others() ? most_beside_messages : most_moved; }

void Wire::note_moved(std::size_t bytes) noexcept {
  if (bytes >= most_beside_messages) note_stream();
}

bool Wire::poll() noexcept {
  // A later post may put a stopped wire back among the active sources.
  if (!pair_.ready()) [[unlikely]]
    return false;
  moved_since_poll_ = 0;
  if (duplex_.has_unannounced()) duplex_.flush();
  // Looked at first: whatever the peer wrote before it ended is then seen below.
  const bool ended = duplex_.peer_ended();
  bool worked = false;
  if (!responder_.blocked() && duplex_.reader.peek() != nullptr) {
    std::size_t moved = 0;
    worked = records_per_poll_ == 0 || responder_.receive(records_per_poll_, turn_budget(), moved);
    note_moved(moved);
    count_use();
    if (worked) records_per_poll_ = std::min(2 * records_per_poll_ + 1, most_per_poll);
  }
  if (responder_.has_work() || requester_.has_work()) worked = transmit() || worked;
  if (ended && !worked) [[unlikely]]
    follow_peer_end();
  return worked;
}

/// Responses and requests take turns.
bool Wire::transmit() noexcept {
  reactor_.expect_work();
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
  moved_since_poll_ += moved;
  return worked;
}

bool Wire::park() noexcept {
  direct_.peer.drop_freed();
  close_fast_path();
  const bool asks_for_room = duplex_.out_of_room;
  duplex_.go_to_sleep();
  if (poll() || (duplex_.out_of_room && !asks_for_room)) return duplex_.wake_up(), false;
  duplex_.lazy = false;
  uses_since_sleep_ = 0;
  return true;
}

void Wire::on_sends_posted() noexcept {
  close_fast_path();
  wake_up();
  // Or each post of a long list, or of a stream, would get a budget of its own in the same turn.
  if (moved_since_poll_ < turn_budget()) transmit();
}

void Wire::on_receive_posted() noexcept {
  responder_.unblock();
  wake_up();
}

void Wire::on_stream_read() noexcept {
  wake_up();
  records_per_poll_ = most_per_poll;
  poll();
}

void Wire::on_receive_overdue() noexcept {
  const Cell* waiting = duplex_.reader.peek();
  responder_.refuse(Fault::no_receive, waiting == nullptr ? 0 : waiting->record.number);
}

void Wire::follow_peer_end() noexcept {
  if (!pair_.ready()) return;
  // Sends that wait for a receive are still delivered, unless a request of ours would wait with them.
  if (responder_.blocked() && (expects_receives_ || pair_.sends().empty())) return pair_.on_end_behind_send();
  const Duplex::Ending ending = duplex_.peers_ending();
  if (!ending.orderly)
    return pair_.stop({Errc::peer_lost, "the peer's process ended without closing the connection"});
  if (ending.fault == Fault::none) return pair_.stop({Errc::closed, "the peer disconnected"});
  ending.in_own_request ? pair_.stop(refused_here(ending.fault))
                        : requester_.on_refused(ending.fault, ending.number);
}

bool Wire::close() noexcept {
  close_fast_path();
  unwatch();
  duplex_.end();
  pair_.domain().drop_peer(*duplex_.session());
  return true;
}

}  // namespace yonder::soft::shm
