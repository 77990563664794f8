// The iwarp wire's framing of requests and answers.
#include "base/errors.hpp"
#include "soft/iwarp/wire.hpp"

namespace yonder::soft::iwarp {
namespace {

using rdma::Opcode;

/// Up to here a copy is cheaper than two more entries in the gather list.
constexpr std::uint32_t most_copied = 1024;
/// A long run of Writes gets a probe after about this many bytes, so that the first complete before the last are
/// sent.
constexpr std::uint64_t weight_per_probe = 512 << 10;
constexpr std::uint64_t weight_of_a_request = 4 << 10;

}  // namespace

void Wire::fill() noexcept {
  while (pair_.ready()) {
    const bool framed = sending_ == Sending::nothing  ? frame_next()
                        : sending_ == Sending::answer ? frame_answer()
                                                      : frame_request();
    if (!framed) return;
  }
}

/// Answers and requests take turns, so that neither starves the other. Only a turn that is used passes on. The
/// probe behind the last request counts as a request, since that one cannot complete without it.
inline bool Wire::frame_next() noexcept {
  if (unproved_weight_ >= weight_per_probe && frame_probe()) return true;
  if (answer_first_ && frame_answer()) {
    answer_first_ = false;
    return true;
  }
  if (issued_ != pair_.sends().tail() ? frame_request() : unproved_weight_ > 0 && frame_probe()) {
    answer_first_ = true;
    return true;
  }
  return frame_answer();
}

bool Wire::frame_request() noexcept {
  if (issued_ == pair_.sends().tail()) return false;
  Work& work = pair_.sends()[issued_];
  if (work.fenced && open_requests_ > 0) return false;
  if (work.has_immediate && half_framed_ == (work.opcode == Opcode::write)) [[unlikely]]
    return frame_immediate(work);
  return work.opcode == Opcode::send || work.opcode == Opcode::write ? frame_bytes(work) : frame_question(work);
}

bool Wire::frame_bytes(Work& work) noexcept {
  const bool write = work.opcode == Opcode::write;
  Segment segment{.verb = write            ? Verb::write
                          : work.solicited ? Verb::send_solicited
                                           : Verb::send,
                  .key = work.remote_key,
                  .sequence = sent_[0] + 1,
                  .offset = (write ? work.remote_address : 0) + issued_bytes_};
  const std::uint32_t room = encoder_.room(segment.verb);
  if (room == 0) return false;
  const std::uint32_t remaining = work.local.length - issued_bytes_;
  segment.length = std::min(remaining, room);

  MemoryView& memory = pair_.memory();
  const auto part = segment.length > most_copied && !work.local.raw
                        ? memory.locate(work.local, issued_bytes_, Access::none)
                        : std::span<std::byte>();
  if (part.size() > most_copied) {
    segment.length = static_cast<std::uint32_t>(std::min<std::size_t>(segment.length, part.size()));
    segment.last = segment.length == remaining;
    encoder_.refer(segment, part.data(), memory.source().guard);
  } else {
    if (!work.local.raw) segment.length = std::min(segment.length, most_copied);
    segment.last = segment.length == remaining;
    if (!memory.gather(work.local, issued_bytes_, {encoder_.stage(segment), segment.length})) {
      pair_.stop_for_local_memory(issued_);
      return false;
    }
    encoder_.seal(segment);
  }

  issued_bytes_ = segment.last ? 0 : issued_bytes_ + segment.length;
  sending_ = Sending::request;
  if (!segment.last) return true;
  if (!write) ++sent_[0];
  if (write && work.has_immediate) [[unlikely]]
    return half_framed_ = true;
  finish_bytes(work);
  return true;
}

bool Wire::frame_immediate(Work& work) noexcept {
  if (encoder_.room(Verb::immediate) == 0) return false;
  const bool write = work.opcode == Opcode::write;
  const Segment segment =
      untagged(write && work.solicited ? Verb::immediate_solicited : Verb::immediate, immediate_size);
  Writer(encoder_.stage(segment)).put<4>(work.immediate).put<4>(write ? 0 : immediate_for_send);
  encoder_.seal(segment);
  sending_ = Sending::request;
  half_framed_ = true;
  if (write) finish_bytes(work);
  return true;
}

inline void Wire::finish_bytes(Work& work) noexcept {
  sending_ = Sending::nothing;
  half_framed_ = false;
  ++issued_;
  // A peer that takes no Reads cannot prove anything.
  if (terms_.reads_out == 0) work.needs_proof = false;
  if (work.needs_proof) unproved_weight_ += work.local.length + weight_of_a_request;
  if (work.opcode == Opcode::write && !work.needs_proof) sent_unconfirmed_ = true;
}

bool Wire::frame_question(const Work& work) noexcept {
  if (terms_.reads_out == 0) {
    pair_.stop({Errc::unsupported, "the peer takes no Reads or atomics: its IRD is 0"}, issued_);
    return false;
  }
  if (questions_.full() || encoder_.room(Verb::atomic_request) == 0) return false;
  ++issued_;
  if (work.opcode == Opcode::read) {
    ask({sink_key, 0, work.local.length, work.remote_key, work.remote_address}, false);
    return true;
  }
  const bool add = work.opcode == Opcode::fetch_add;
  const Segment segment = untagged(Verb::atomic_request, AtomicRequest::size);
  const AtomicRequest atomic{.operation = add ? AtomicRequest::fetch_add : AtomicRequest::compare_swap,
                             .id = segment.sequence,
                             .key = work.remote_key,
                             .offset = work.remote_address,
                             .operand = work.operand,
                             .operand_mask = add ? 0 : ~std::uint64_t{0},
                             .compare = add ? 0 : work.compare,
                             .compare_mask = ~std::uint64_t{0}};
  atomic.encode(encoder_.stage(segment));
  encoder_.seal(segment);
  note_question(false);
  return true;
}

bool Wire::frame_probe() noexcept {
  if (questions_.full() || encoder_.room(Verb::read_request) == 0) return false;
  // The source STag is not checked (RFC 5040, 5.2.1), but some NICs refuse 0.
  ask({sink_key, 0, 0, sink_key, 0}, true);
  return true;
}

void Wire::ask(const ReadRequest& read, bool probe) noexcept {
  const Segment segment = untagged(Verb::read_request, ReadRequest::size);
  const auto& target = terms_.proof_target;
  (read.length == 0 && target ? ReadRequest{sink_key, 0, 1, target->key, target->address} : read)
      .encode(encoder_.stage(segment));
  encoder_.seal(segment);
  note_question(probe);
}

void Wire::note_question(bool probe) noexcept {
  questions_.push() = {issued_, sent_[queue_of(Verb::read_request)], probe};
  if (!probe) ++open_requests_;
  unproved_weight_ = 0;
}

bool Wire::frame_answer() noexcept {
  const std::uint32_t room = answers_.empty() ? 0 : encoder_.room(Verb::read_response);
  if (room == 0) return false;
  const Answer& answer = answers_.front();
  if (answer.atomic) {
    const Segment segment = untagged(Verb::atomic_response, atomic_response_size);
    Writer(encoder_.stage(segment)).put<4>(answer.sink_key).put<8>(answer.source_offset);
    encoder_.seal(segment);
    answers_.pop();
    return true;
  }

  const std::uint32_t remaining = answer.length - answer_sent_;
  const Segment segment{.verb = Verb::read_response,
                        .last = remaining <= room,
                        .length = std::min(remaining, room),
                        .key = answer.sink_key,
                        .offset = answer.sink_offset + answer_sent_};
  std::byte* from = nullptr;
  const Fault fault = remaining == 0 ? Fault::none
                                     : pair_.memory().open(answer.source_key, answer.source_offset + answer_sent_,
                                                           segment.length, Access::read, from);
  if (fault != Fault::none) {
    return refuse(fault,
                  Segment{.verb = Verb::read_request, .length = ReadRequest::size, .sequence = answer.sequence});
  }
  // The owner may change granted memory at any time, so a CRC has to be that of a copy.
  if (segment.length > most_copied && !terms_.crc) {
    encoder_.refer(segment, from, pair_.memory().opened().guard);
  } else {
    fetch_bytes(encoder_.stage(segment), from, segment.length);
    encoder_.seal(segment);
  }
  answer_sent_ = segment.last ? 0 : answer_sent_ + segment.length;
  sending_ = segment.last ? Sending::nothing : Sending::answer;
  if (segment.last) answers_.pop();
  return true;
}

}  // namespace yonder::soft::iwarp
