// The shm wire's own requests, and the answers to them.
#include "soft/shm/wire.hpp"

namespace yonder::soft::shm {
namespace {

using rdma::Opcode;

// From these sizes on, the peer copies straight out of our arena. A Send then has to wait for it; a Write does
// anyway, and a Send that is lent has chosen to.
constexpr std::size_t least_from_arena = 1 << 10;
constexpr std::size_t least_send_from_arena = 16 << 10;

static_assert(static_cast<int>(Kind::compare_swap) == static_cast<int>(Opcode::compare_swap));
constexpr Kind kind_of(Opcode opcode) noexcept { return static_cast<Kind>(opcode); }

}  // namespace

bool Wire::transmit() noexcept {
  out_of_room_ = false;
  bool worked = false;
  budget_ = turn_budget();
  for (moved_ = 0; moved_ < budget_ && pair_.ready() && !peer_ended(); moved_ += 256) {
    const bool answered = !answers_.empty() && advance_answer();
    const bool asked = pair_.ready() && issued_ != pair_.sends().tail() && advance_request();
    if (!answered && !asked) break;
    worked = true;
  }
  note_moved(moved_);
  behind_ = moved_ >= budget_ && issued_ != pair_.sends().tail();
  return worked;
}

bool Wire::advance_request() noexcept {
  Work& work = pair_.sends()[issued_];
  if (work.fenced && !questions_.empty()) return false;
  if (work.marked()) [[unlikely]]
    return in_lane_ ? push_bytes(work) : push_mark(work);
  if (work.opcode == Opcode::send) return can_lend(work) ? push_lent(work) : push_bytes(work);
  if (work.local.length == 0) {
    work.needs_proof = false;
    finish_request();
    return true;
  }
  // A key that is not live is refused here too, once it is this request's turn.
  if (!in_lane_ && (!peer_.look_up(work.remote_key) || peer_.reachable())) {
    return issued_ == pair_.sends().head() && advance_directly(work);
  }
  return work.opcode == Opcode::write ? push_bytes(work) : push_question(work);
}

/// A Write with immediate data needs the peer anyway, so all of it follows through the lane.
bool Wire::push_mark(const Work& work) noexcept {
  if (!has_room()) return false;
  const Operands operands{0,
                          (work.has_immediate ? mark_immediate : 0) | (work.solicited ? mark_solicited : 0) |
                              (work.opcode == Opcode::write ? mark_write : 0),
                          0};
  std::memcpy(writer_.body(), &operands, sizeof(operands));
  publish(Record{Kind::mark, Place::cell, false, static_cast<std::uint16_t>(issued_), 0,
                 work.has_immediate ? work.immediate : 0});
  in_lane_ = true;
  return true;
}

/// A head, and then one piece that is worth the wait if it is in the arena.
bool Wire::can_lend(const Work& work) const noexcept {
  const rdma::Piece* pieces = work.local.pieces;
  return work.local.count == 2 && !in_lane_ && pieces[0].length == sizeof(Head) &&
         pieces[1].length >= least_from_arena && pieces[1].length <= piece_size;
}

bool Wire::push_lent(Work& work) noexcept {
  MemoryView& memory = pair_.memory();
  const std::byte* head = memory.resolve(work.local.pieces[0], Access::none);
  const std::byte* rest = memory.resolve(work.local.pieces[1], Access::none);
  const KeyView& source = memory.source();
  if (head == nullptr || rest == nullptr || source.segment_length == 0) return push_bytes(work);
  if (!has_room()) return false;
  const Operands operands{0, work.local.pieces[1].address, work.local.pieces[1].key};
  std::memcpy(writer_.body(), &operands, sizeof(operands));
  std::memcpy(writer_.body(), head, sizeof(Head));
  publish(Record{Kind::send, Place::lent, true, static_cast<std::uint16_t>(issued_), work.local.pieces[1].length,
                 work.signalled ? send_wants_answer : 0});
  work.needs_proof = true;
  finish_request();
  return true;
}

bool Wire::push_bytes(Work& work) noexcept {
  MemoryView& memory = pair_.memory();
  const bool write = work.opcode == Opcode::write;
  const std::uint32_t remaining = work.local.length - issued_bytes_;
  const std::uint32_t send_flags =
      (work.needs_proof ? send_wants_answer : 0) | (work.marked() ? send_is_marked : 0);
  Record record{kind_of(work.opcode),
                Place::arena,
                false,
                static_cast<std::uint16_t>(issued_),
                0,
                write ? work.remote_key : send_flags};
  Operands operands{work.remote_address + issued_bytes_, 0, 0};

  const std::size_t least = write ? least_from_arena : least_send_from_arena;
  const auto part = remaining >= least && !work.local.raw ? memory.locate(work.local, issued_bytes_, Access::none)
                                                          : std::span<std::byte>();
  if (const KeyView& source = memory.source(); part.size() >= least && source.segment_length != 0) {
    if (!has_room()) return false;
    record.length = static_cast<std::uint32_t>(std::min<std::size_t>(part.size(), piece_size));
    operands.first = source.address + (address_of(part.data()) - source.host);
    operands.second = static_cast<std::uint32_t>(source.guard.stamp);
  } else {
    record.length = std::min(remaining, Lane::largest_payload);
    std::byte* to = take_room(record, write ? sizeof(Operands) : 0);
    if (to == nullptr) return false;
    if (part.size() >= Lane::largest_payload) {
      copier_.copy(to, part.data(), record.length);
    } else if (!memory.gather(work.local, issued_bytes_, {to, record.length})) {
      pair_.stop_for_local_memory(issued_);
      return false;
    }
    moved_ += record.length;
  }
  if (write || record.place == Place::arena) {
    std::memcpy(writer_.body(), &operands, sizeof(operands));
    // Even an unconfirmed Write: a later direct access must not overtake it.
    work.needs_proof = true;
  }
  record.last = record.length == remaining;
  publish(record);
  issued_bytes_ += record.length;
  in_lane_ = true;
  if (record.last) finish_request();
  return true;
}

bool Wire::push_question(const Work& work) noexcept {
  if (questions_.full() || !has_room()) return false;
  const Operands operands{work.remote_address, work.operand, work.compare};
  std::memcpy(writer_.body(), &operands, sizeof(operands));
  publish(Record{kind_of(work.opcode), Place::cell, true, static_cast<std::uint16_t>(issued_), work.local.length,
                 work.remote_key});
  questions_.push() = issued_;
  finish_request();
  return true;
}

void Wire::finish_request() noexcept {
  ++issued_;
  issued_bytes_ = 0;
  in_lane_ = false;
  pair_.retire(issued_, proved_);
}

std::optional<std::uint64_t> Wire::request_numbered(std::uint16_t number) const noexcept {
  const std::uint64_t head = pair_.sends().head();
  const std::uint64_t whole = head + static_cast<std::uint16_t>(number - head);
  if (whole < issued_ || (whole == issued_ && in_lane_)) return whole;
  return {};
}

Fault Wire::take_answer(const Record& record, Bytes payload) noexcept {
  const auto number = request_numbered(record.number);
  if (!number || *number == issued_) return Fault::bad_sequence;
  if (record.kind == Kind::acknowledgement) {
    if (!questions_.empty() && questions_.front() <= *number) return Fault::bad_sequence;
  } else {
    if (questions_.empty() || questions_.front() != *number) return Fault::bad_sequence;
    const PieceList& local = pair_.sends()[*number].local;
    if (payload.size() > local.length - answered_bytes_) return Fault::bad_request;
    if (!pair_.memory().scatter(local, answered_bytes_, payload)) {
      pair_.stop_for_local_memory(number);
      return Fault::none;
    }
    answered_bytes_ += record.length;
    if (answered_bytes_ < local.length) return Fault::none;
    answered_bytes_ = 0;
    questions_.pop();
  }
  proved_ = *number + 1;
  pair_.retire(issued_, proved_);
  return Fault::none;
}

}  // namespace yonder::soft::shm
