#include "soft/iwarp/rdmap.hpp"

namespace yonder::soft::iwarp {

Rdmap::Rdmap(const Terms& terms, Queues& queues, const RingQueue<Work>& sends, MemoryView& memory,
             InboundStream* stream)
    : channel_{terms, queues, memory, stream},
      decoder_(*this, terms.crc),
      requester_(channel_, sends),
      may_send_(terms.initiator) {
  if (terms.initiator && terms.ready_by.read) requester_.frame_proof();
  if (terms.initiator && terms.ready_by.write) frame_empty_write();
}

bool Rdmap::needs_segment_size() const noexcept {
  const Work* request = requester_.next();
  return channel_.encoder.empty() && (request != nullptr ? request->local.length : responder_.next_length()) > 512;
}

bool Rdmap::frame(std::size_t budget) noexcept {
  if (!may_send_) return false;
  channel_.encoder.set_most_bytes(budget);
  // Messages may not be interleaved.
  while (requester_.in_message()   ? requester_.frame()
         : responder_.in_message() ? responder_.frame()
                                   : frame_next_message()) {
  }
  if (channel_.stopped || channel_.encoder.empty()) return false;
  // Part of a frame may have left, so not even a Terminate can follow.
  return channel_.encoder.intact() ||
         channel_.stop({Errc::local_access, "memory was revoked or released while it was being sent"});
}

/// Responses and requests take turns, so that neither starves the other. Only a turn that is used passes on. The
/// proof behind the last request counts as a request, since that one cannot complete without it.
inline bool Rdmap::frame_next_message() noexcept {
  if (requester_.proof_is_due() && requester_.frame_proof()) return true;
  if (response_first_ && responder_.frame()) {
    response_first_ = false;
    return true;
  }
  if (!channel_.stopped && requester_.frame()) return response_first_ = true;
  return !channel_.stopped && responder_.frame();
}

void Rdmap::frame_empty_write() noexcept {
  if (!channel_.encoder.empty() || requester_.in_message() || responder_.in_message()) return;
  const Segment empty{.verb = Verb::write, .key = Requester::sink_key};
  channel_.encoder.stage(empty);
  channel_.encoder.seal(empty);
}

bool Rdmap::on_sent(std::size_t size) noexcept {
  channel_.encoder.consume(size);
  if (!channel_.encoder.empty()) return false;
  holds_completed_ = false;
  requester_.on_sent();
  return true;
}

std::optional<std::vector<std::byte>> Rdmap::last_bytes() {
  // With requests unfinished this is an abort, and the peer is owed nothing that has not left.
  const bool finished = requester_.next() == nullptr && requester_.in_flight() == 0;
  Encoder& encoder = channel_.encoder;
  if (!(finished || holds_completed_ || has_refused()) || terminated_by_peer_ || !encoder.intact()) return {};
  std::vector<std::byte> bytes = encoder.take_unsent();
  if (!has_refused()) return bytes;
  std::array<std::byte, Terminate::longest> body{};
  const Segment segment = untagged(Verb::terminate, channel_.terminate->encode(body.data()), 1);
  copy_bytes(encoder.stage(segment), body.data(), segment.length);
  encoder.seal(segment);
  return encoder.take_unsent(std::move(bytes));
}

bool Rdmap::begin(const Segment& segment) noexcept {
  if (segment.verb == Verb::write) return responder_.begin_write(segment);
  if (segment.verb == Verb::read_response) return requester_.begin(segment);
  if (responder_.begin_message(segment)) [[likely]]
    return true;
  may_send_ = true;  // The frame has come, though it waits for a receive.
  return false;
}

std::span<std::byte> Rdmap::destination(const Segment& segment, std::uint32_t offset) noexcept {
  return segment.verb == Verb::read_response ? requester_.destination(offset)
                                             : responder_.destination(segment, offset);
}

bool Rdmap::end(const Segment& segment) noexcept {
  segment.verb == Verb::read_response ? requester_.end(segment) : responder_.end(segment);
  return may_send_ = true;
}

bool Rdmap::control(const Segment& segment, Bytes body) noexcept {
  may_send_ = true;
  if (segment.verb == Verb::terminate) {
    terminated_by_peer_ = true;
    return requester_.on_terminate(Terminate::decode(body));
  }
  if (segment.offset != 0 || !segment.last) return channel_.refuse(Fault::bad_offset, segment);
  return segment.verb == Verb::atomic_response ? requester_.on_atomic_response(segment, body)
                                               : responder_.on_read_or_atomic(segment, body);
}

}  // namespace yonder::soft::iwarp
