// The iwarp wire's handling of the peer's segments, none of which is trusted.
#include "soft/iwarp/wire.hpp"

namespace yonder::soft::iwarp {

using rdma::Opcode;

/// The request that the next answer is for; null for a probe.
const Work* Wire::awaited_request() const noexcept {
  return questions_.front().probe ? nullptr : &pair_.sends()[questions_.front().proves - 1];
}

bool Wire::begin(const Segment& segment) noexcept {
  if (segment.verb == Verb::write) return true;
  if (segment.verb != Verb::read_response) return begin_send(segment);

  if (questions_.empty()) return refuse(Fault::bad_opcode, segment);
  const Work* read = awaited_request();
  if (read != nullptr && read->opcode != Opcode::read) return refuse(Fault::bad_opcode, segment);
  const std::uint32_t asked = read == nullptr ? 0 : read->local.length;
  const std::uint32_t remaining = (asked == 0 && terms_.proof_target ? 1 : asked) - response_bytes_;
  // Peers fill in the STag and offset of an empty response as they like.
  if (segment.length > 0 && segment.key != sink_key) return refuse(Fault::bad_key, segment);
  if ((segment.length > 0 && segment.offset != response_bytes_) || segment.length > remaining ||
      (segment.last && segment.length != remaining)) {
    return refuse(Fault::out_of_bounds, segment);
  }
  return true;
}

bool Wire::begin_send(const Segment& segment) noexcept {
  if (segment.verb != Verb::send && segment.verb != Verb::send_solicited) [[unlikely]] {
    if (!is_immediate(segment.verb)) return refuse(Fault::cannot_invalidate, segment);
    if (segment.length != immediate_size || segment.offset != 0 || !segment.last)
      return refuse(Fault::bad_request, segment);
  }
  if (segment.sequence != received_[0] + 1) return refuse(Fault::bad_sequence, segment);
  if (segment.offset != send_bytes_) return refuse(Fault::bad_offset, segment);
  const Receive* receive = dropping_ ? nullptr : pair_.await_receive();
  if (receive == nullptr) [[unlikely]] {
    dropping_ = dropping_ || pair_.drops_unreceived();
    if (dropping_) return true;
    waiting_send_ = segment;
    if (!std::exchange(may_send_, true)) dirty_ = true;
    return false;
  }
  if (segment.length <= receive->local.length - send_bytes_ || is_immediate(segment.verb)) [[likely]]
    return true;
  pair_.complete_receive(0, Errc::message_too_large);
  return refuse(Fault::too_long, segment);
}

std::span<std::byte> Wire::destination(const Segment& segment, std::uint32_t offset) noexcept {
  MemoryView& memory = pair_.memory();
  if (segment.verb == Verb::write) {
    std::byte* start = nullptr;
    const Fault fault = memory.open(segment.key, segment.offset, segment.length, Access::write, start);
    if (fault == Fault::none) [[likely]]
      return {start + offset, segment.length - offset};
    refuse(fault, segment);
    return {};
  }
  const bool response = segment.verb == Verb::read_response;
  if (response && (awaited_request() == nullptr || awaited_request()->local.length == 0)) return scratch_;
  if (!response && (dropping_ || is_immediate(segment.verb))) [[unlikely]]
    return std::span(scratch_).subspan(offset % immediate_size);
  const PieceList& list = response ? awaited_request()->local : pair_.await_receive()->local;
  const auto part = memory.locate(list, (response ? response_bytes_ : send_bytes_) + offset, Access::local_write);
  if (part.empty()) [[unlikely]] {
    if (!response) pair_.complete_receive(0, Errc::local_access);
    terminate_ = {.fault = Fault::local};
    pair_.stop_for_local_memory(response ? std::optional(questions_.front().proves - 1) : std::nullopt);
  }
  return part;
}

bool Wire::end(const Segment& segment) noexcept {
  if (!std::exchange(may_send_, true)) [[unlikely]]
    dirty_ = true;
  if (segment.verb == Verb::read_response) {
    response_bytes_ = segment.last ? 0 : response_bytes_ + segment.length;
    if (segment.last) finish_question();
  } else if (segment.verb == Verb::write) {
    write_bytes_ += segment.length;
    if (segment.last) written_ = std::exchange(write_bytes_, 0);
  } else {
    send_bytes_ += segment.length;
    if (!segment.last) return true;
    ++received_[0];
    if (segment.verb == Verb::send && !dropping_) [[likely]] {
      pair_.complete_receive(std::exchange(send_bytes_, 0));
    } else {
      end_unusual_message(segment);
    }
  }
  return true;
}

void Wire::end_unusual_message(const Segment& segment) noexcept {
  std::uint32_t length = std::exchange(send_bytes_, 0);
  const bool dropped = std::exchange(dropping_, false);
  Marks& marks = pair_.marks();
  if (is_immediate(segment.verb)) {
    Reader reader(scratch_.data());
    marks.immediate = reader.get<std::uint32_t>();
    if (reader.get<std::uint32_t>() == immediate_for_send) return;
    marks.notice = true;
    length = std::exchange(written_, 0);
  }
  marks.solicited = segment.verb == Verb::send_solicited || segment.verb == Verb::immediate_solicited;
  dropped ? pair_.drop(&rdma::Drops::no_receive) : pair_.complete_receive(length);
}

void Wire::finish_question() noexcept {
  if (!questions_.front().probe) --open_requests_;
  proved_ = questions_.front().proves;
  questions_.pop();
  // Not beyond `released_`: a peer that answers too early must not free a buffer that the unsent list refers to.
  pair_.retire(released_, proved_);
  if (issued_ != pair_.sends().tail() || unproved_weight_ > 0) dirty_ = true;
}

bool Wire::control(const Segment& segment, Bytes body) noexcept {
  if (segment.verb == Verb::terminate) {
    take_terminate(Terminate::decode(body));
    return false;
  }
  may_send_ = true;
  if (segment.sequence != ++received_[queue_of(segment.verb)]) return refuse(Fault::bad_sequence, segment);
  if (segment.offset != 0 || !segment.last) return refuse(Fault::bad_offset, segment);
  if (segment.verb == Verb::atomic_response) return take_atomic_response(segment, body);

  const bool read = segment.verb == Verb::read_request;
  if (body.size() != (read ? ReadRequest::size : AtomicRequest::size)) return refuse(Fault::bad_request, segment);
  if (answers_.full()) return refuse(Fault::bad_sequence, segment);
  dirty_ = true;
  return read ? take_read_request(segment, ReadRequest::decode(body.data()))
              : take_atomic_request(segment, AtomicRequest::decode(body.data()));
}

bool Wire::take_read_request(const Segment& segment, const ReadRequest& read) noexcept {
  if (std::byte* memory = nullptr; read.length > 0) {
    const Fault fault = pair_.memory().open(read.source_key, read.source_offset, read.length, Access::read, memory);
    if (fault != Fault::none) return refuse(fault, segment, read);
  }
  answers_.push() = {
      read.sink_key, read.source_key, read.sink_offset, read.source_offset, read.length, segment.sequence, false};
  return true;
}

bool Wire::take_atomic_request(const Segment& segment, const AtomicRequest& atomic) noexcept {
  if (atomic.operation != AtomicRequest::fetch_add && atomic.operation != AtomicRequest::compare_swap) {
    return refuse(Fault::bad_opcode, segment);
  }
  std::byte* memory = nullptr;
  const Fault fault = pair_.memory().open(atomic.key, atomic.offset, 8, Access::atomic, memory);
  if (fault != Fault::none) return refuse(fault, segment);
  std::uint64_t before = word_at(memory).load();
  while (!word_at(memory).compare_exchange_weak(before, atomic.apply(before))) {
  }
  answers_.push() = {atomic.id, 0, 0, before, 0, segment.sequence, true};
  return true;
}

bool Wire::take_atomic_response(const Segment& segment, Bytes body) noexcept {
  const Work* atomic = questions_.empty() ? nullptr : awaited_request();
  if (atomic == nullptr || !is_atomic(atomic->opcode)) return refuse(Fault::bad_opcode, segment);
  Reader reader(body.data());
  if (body.size() != atomic_response_size || reader.get<std::uint32_t>() != questions_.front().sequence) {
    return refuse(Fault::bad_request, segment);
  }
  const auto before = reader.get<std::uint64_t>();
  if (!pair_.memory().scatter(atomic->local, 0, std::as_bytes(std::span(&before, 1)))) {
    pair_.stop_for_local_memory(questions_.front().proves - 1);
    return false;
  }
  finish_question();
  return true;
}

/// The earliest unfinished request that a Terminate's culprit may be part of.
std::optional<std::uint64_t> Wire::find_request(const Segment& culprit) const noexcept {
  if (culprit.verb == Verb::read_request || culprit.verb == Verb::atomic_request) {
    for (std::uint64_t i = questions_.head(); i != questions_.tail(); ++i) {
      if (!questions_[i].probe && questions_[i].sequence == culprit.sequence) return questions_[i].proves - 1;
    }
  }
  if (takes_receive(culprit.verb)) return find_message(culprit.sequence);
  if (culprit.verb != Verb::write) return {};
  const RingQueue<Work>& sends = pair_.sends();
  for (std::uint64_t i = sends.head(); i != sends.tail() && i <= issued_; ++i) {
    const Work& work = sends[i];
    if (work.opcode == Opcode::write && work.remote_key == culprit.key &&
        within(culprit.offset - work.remote_address, culprit.length, work.local.length)) {
      return i;
    }
  }
  return {};
}

/// The request that waits for the peer's word on this message of queue 0.
std::optional<std::uint64_t> Wire::find_message(std::uint32_t sequence) const noexcept {
  const RingQueue<Work>& sends = pair_.sends();
  const auto messages = [](const Work& work) {
    return (work.opcode == Opcode::send ? 1U : 0U) + (work.has_immediate ? 1U : 0U);
  };
  const bool in_hand = sending_ == Sending::request;
  // The number that the last message of each request has, or will have.
  std::uint32_t last = sent_[0] + (in_hand && messages(sends[issued_]) > 0 ? 1 : 0);
  for (std::uint64_t i = issued_ + (in_hand ? 1 : 0); i-- > sends.head(); last -= messages(sends[i])) {
    if (last - sequence < messages(sends[i])) return sends[i].needs_proof ? std::optional(i) : std::nullopt;
  }
  return {};
}

void Wire::take_terminate(const Terminate& terminate) noexcept {
  send_failed_ = true;
  const auto culprit = terminate.culprit ? find_request(*terminate.culprit) : std::nullopt;
  // The peer works in order, so the Writes before the culprit were placed. An unconfirmed Write has left the queue
  // early, though, so with any of those about, the match proves nothing.
  if (culprit && !sent_unconfirmed_) {
    std::uint64_t proved = *culprit;
    for (std::uint64_t i = questions_.head(); i != questions_.tail(); ++i) {
      if (!questions_[i].probe) proved = std::min(proved, questions_[i].proves - 1);
    }
    pair_.retire(proved, proved);
  }
  pair_.stop(refused_by_peer(terminate.fault, terminate.code), culprit);
}

}  // namespace yonder::soft::iwarp
