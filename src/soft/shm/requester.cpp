#include "soft/shm/requester.hpp"

namespace yonder::soft::shm {
namespace {

using rdma::Opcode;

// From these sizes on, the peer copies straight out of our arena. The request then has to wait for it. A Write does
// anyway, and a Send with a prefix was posted only because the wire is busy.
constexpr std::size_t least_zero_copy = 1 << 10;
constexpr std::size_t least_zero_copy_send = 16 << 10;

static_assert(static_cast<int>(Kind::compare_swap) == static_cast<int>(Opcode::compare_swap));
constexpr Kind kind_of(Opcode opcode) noexcept { return static_cast<Kind>(opcode); }

}  // namespace

bool Requester::advance(std::size_t most, std::size_t& moved) noexcept {
  Work& work = pair_.sends()[issued_];
  if (work.fenced && !outstanding_reads_.empty()) return false;
  if (work.marked() && !in_lane_) [[unlikely]]
    return push_mark(work);
  if (work.opcode == Opcode::send || in_lane_ || work.streamed()) return push_bytes(work, moved);
  if (work.local.length == issued_bytes_) {
    work.needs_proof = false;
    finish_request();
    return true;
  }
  // A key that is not live is refused here too, once it is this request's turn.
  if (!direct_.peer.look_up(work.remote_key) || direct_.peer.reachable())
    return issued_ == pair_.sends().head() && access_directly(work, most, moved);
  return work.opcode == Opcode::write ? push_bytes(work, moved) : push_read(work);
}

bool Requester::access_directly(const Work& work, std::size_t most, std::size_t& moved) noexcept {
  device::Step step{};
  step.opcode = work.opcode;
  step.remote_key = work.remote_key;
  step.remote_address = work.remote_address + issued_bytes_;
  step.operand = work.operand;
  step.compare = work.compare;
  const Fault fault =
      direct_.check(work.opcode, step.remote_key, step.remote_address, work.local.length - issued_bytes_);
  if (fault != Fault::none) {
    duplex_.note_own_fault(fault);
    pair_.stop(refused_by_peer(fault), issued_);
    return false;
  }
  if (!direct_.peer.reachable()) return true;  // The mapping has just failed; the next call takes the lane.
  const std::span<std::byte> local = pair_.memory().locate(
      work.local, issued_bytes_, work.opcode == Opcode::write ? Access::none : Access::local_write);
  if (local.empty()) {
    pair_.stop_for_local_memory(issued_);
    return false;
  }
  step.data = local.data();
  step.size = std::min<std::size_t>({local.size(), DirectAccess::longest_copy, most});
  moved += step.size;
  if (direct_.execute({&step, 1}) == 0) return true;  // The next call finds out why.
  issued_bytes_ += static_cast<std::uint32_t>(step.size);
  if (issued_bytes_ == work.local.length) {
    proved_ = issued_ + 1;
    finish_request();
  }
  return true;
}

/// A Write with immediate data needs the peer anyway, so all of it follows through the lane.
bool Requester::push_mark(const Work& work) noexcept {
  if (!duplex_.has_room()) return false;
  const Operands operands{0,
                          (work.invalidates()   ? mark_invalidate
                           : work.has_immediate ? mark_immediate
                                                : 0) |
                              (work.solicited ? mark_solicited : 0) |
                              (work.opcode == Opcode::write ? mark_write : 0),
                          0};
  std::memcpy(duplex_.writer.body(), &operands, sizeof(operands));
  duplex_.publish(Record{Kind::mark, Place::cell, false, static_cast<std::uint16_t>(issued_), 0,
                         work.has_immediate ? work.immediate : 0});
  in_lane_ = true;
  return true;
}

/// The next record of a Send or a Write.
bool Requester::push_bytes(Work& work, std::size_t& moved) noexcept {
  MemoryView& memory = pair_.memory();
  const bool write = work.opcode == Opcode::write;
  const std::uint32_t remaining = work.local.length - issued_bytes_;
  const std::uint32_t prefix = work.local.prefixed && issued_bytes_ == 0 ? sizeof(device::Prefix) : 0;
  const std::size_t least = write || work.local.prefixed ? least_zero_copy : least_zero_copy_send;
  const auto part = remaining >= least && !work.local.raw
                        ? memory.locate(work.local, issued_bytes_ + prefix, Access::none)
                        : std::span<std::byte>();
  const KeyView& source = memory.source();
  const bool zero_copy =
      !work.streamed() && part.size() >= least && source.segment_length != 0 && allows_zero_copy_;

  const bool wants_acknowledgement = work.needs_proof || (zero_copy && work.signalled);
  const std::uint32_t send_flags =
      (wants_acknowledgement ? send_wants_acknowledgement : 0) | (work.marked() ? send_is_marked : 0);
  Record record{kind_of(work.opcode),
                prefix > 0 ? Place::arena_after_prefix : Place::arena,
                false,
                static_cast<std::uint16_t>(issued_),
                0,
                write ? work.remote_key : send_flags};
  Operands operands{write ? work.remote_address + issued_bytes_ : 0, 0, 0};
  if (zero_copy) {
    if (!duplex_.has_room()) return false;
    record.length = static_cast<std::uint32_t>(std::min<std::size_t>(part.size(), DirectAccess::longest_copy));
    if (prefix > 0) std::memcpy(&operands.address, pointer_to(work.local.pieces[0].address), prefix);
    operands.first = source.address + (address_of(part.data()) - source.host);
    operands.second = static_cast<std::uint32_t>(source.guard.stamp);
  } else {
    record.length = Lane::next_payload(part.data(), remaining);
    std::byte* to = duplex_.take_room(record, write ? sizeof(Operands) : 0);
    if (to == nullptr) return false;
    prefetch_memory_of(issued_ + 1);
    if (RingCopier::suits(record.length) && part.size() >= record.length && prefix == 0) {
      copier_.copy(to, part.data(), record.length);
    } else if (!memory.gather(work.local, issued_bytes_, {to, record.length})) {
      pair_.stop_for_local_memory(issued_);
      return false;
    }
    moved += record.length;
  }
  if (write || zero_copy) {
    std::memcpy(duplex_.writer.body(), &operands, sizeof(operands));
    // Even an unconfirmed Write: a later direct access must not overtake it.
    work.needs_proof = !work.streamed();
  }
  issued_bytes_ += record.length + (zero_copy ? prefix : 0);
  record.last = issued_bytes_ == work.local.length;
  duplex_.publish(record);
  in_lane_ = true;
  if (record.last) finish_request();
  return true;
}

/// Or an atomic.
bool Requester::push_read(const Work& work) noexcept {
  if (outstanding_reads_.full() || !duplex_.has_room()) return false;
  const Operands operands{work.remote_address, work.operand, work.compare};
  std::memcpy(duplex_.writer.body(), &operands, sizeof(operands));
  duplex_.publish(Record{kind_of(work.opcode), Place::cell, true, static_cast<std::uint16_t>(issued_),
                         work.local.length, work.remote_key});
  outstanding_reads_.push() = issued_;
  finish_request();
  return true;
}

/// For the next page of a list. A request's address is nearly always a pointer, and otherwise this does no harm.
void Requester::prefetch_memory_of(std::uint64_t request) const noexcept {
  if (request != pair_.sends().tail() && pair_.sends()[request].local.count > 0)
    __builtin_prefetch(pointer_to(pair_.sends()[request].local.pieces[0].address));
}

void Requester::finish_request() noexcept {
  ++issued_;
  issued_bytes_ = 0;
  in_lane_ = false;
  pair_.retire(issued_, proved_);
}

std::optional<std::uint64_t> Requester::request_numbered(std::uint16_t number) const noexcept {
  const std::uint64_t head = pair_.sends().head();
  const std::uint64_t whole = head + static_cast<std::uint16_t>(number - head);
  if (whole < issued_ || (whole == issued_ && in_lane_)) return whole;
  return {};
}

Fault Requester::take_response(const Record& record, Bytes payload) noexcept {
  const auto number = request_numbered(record.number);
  if (!number || *number == issued_) return Fault::bad_sequence;
  if (record.kind == Kind::acknowledgement) {
    if (!outstanding_reads_.empty() && outstanding_reads_.front() <= *number) return Fault::bad_sequence;
  } else {
    if (outstanding_reads_.empty() || outstanding_reads_.front() != *number) return Fault::bad_sequence;
    const PieceList& local = pair_.sends()[*number].local;
    if (payload.size() > local.length - response_bytes_) return Fault::bad_request;
    prefetch_memory_of(*number + 1);
    if (!pair_.memory().scatter(local, response_bytes_, payload) && local.pieces != &no_destination) {
      pair_.stop_for_local_memory(number);
      return Fault::none;
    }
    response_bytes_ += record.length;
    if (response_bytes_ < local.length) return Fault::none;
    response_bytes_ = 0;
    outstanding_reads_.pop();
  }
  proved_ = *number + 1;
  pair_.retire(issued_, proved_);
  return Fault::none;
}

void Requester::on_refused(Fault fault, std::uint16_t number) noexcept {
  const auto culprit = request_numbered(number);
  if (culprit)
    pair_.retire(*culprit, outstanding_reads_.empty() ? *culprit : std::min(*culprit, outstanding_reads_.front()));
  pair_.stop(refused_by_peer(fault), culprit);
}

}  // namespace yonder::soft::shm
