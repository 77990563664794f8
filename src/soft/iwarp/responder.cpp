#include "soft/iwarp/responder.hpp"

namespace yonder::soft::iwarp {

bool Responder::begin_message(const Segment& segment) noexcept {
  if (segment.verb != Verb::send && segment.verb != Verb::send_solicited) [[unlikely]] {
    if (invalidates(segment.verb)) {
      if (!channel_.memory.lets_peer_invalidate(segment.key))
        return channel_.refuse(Fault::cannot_invalidate, segment);
    } else if (segment.length != Immediate::size || segment.offset != 0 || !segment.last) {
      return channel_.refuse(Fault::bad_request, segment);
    }
  }
  if (segment.sequence != messages_ + 1) return channel_.refuse(Fault::bad_sequence, segment);
  if (segment.offset != message_bytes_) return channel_.refuse(Fault::bad_offset, segment);
  if (receive_ == nullptr && !dropping_) receive_ = channel_.queues.await_receive();
  if (receive_ == nullptr) [[unlikely]] {
    dropping_ = dropping_ || channel_.queues.drops_unreceived();
    if (!dropping_) waiting_ = segment;
    return dropping_;
  }
  if (segment.length <= receive_->local.length - message_bytes_ || is_immediate(segment.verb)) [[likely]]
    return true;
  channel_.queues.complete_receive(0, Errc::message_too_large, nullptr);
  return channel_.refuse(Fault::too_long, segment);
}

bool Responder::begin_streamed(const Segment& segment) noexcept {
  const Fault fault = channel_.stream->check(segment.offset, segment.length);
  if (fault != Fault::none) return channel_.refuse(fault, segment);
  deferred_ = channel_.stream->defers();
  return !deferred_;
}

std::span<std::byte> Responder::destination(const Segment& segment, std::uint32_t offset) noexcept {
  if (is_streamed(segment)) {
    channel_.stream->advance_to(segment.offset + offset);
    const std::span<std::byte> space = channel_.stream->space();
    if (space.empty()) channel_.refuse(Fault::local, segment);
    return space;
  }
  if (segment.verb == Verb::write) {
    std::byte* start = nullptr;
    const Fault fault = channel_.memory.open(segment.key, segment.offset, segment.length, Access::write, start);
    if (fault == Fault::none) [[likely]]
      return {start + offset, segment.length - offset};
    channel_.refuse(fault, segment);
    return {};
  }
  if (dropping_ || is_immediate(segment.verb)) [[unlikely]]
    return std::span(scratch_).subspan(offset % Immediate::size);
  const auto part = channel_.memory.locate(receive_->local, message_bytes_ + offset, Access::local_write);
  if (part.empty()) [[unlikely]] {
    channel_.queues.complete_receive(0, Errc::local_access, nullptr);
    channel_.terminate = {.fault = Fault::local};
    channel_.stop(bad_local_memory());
  }
  return part;
}

void Responder::end(const Segment& segment) noexcept {
  if (is_streamed(segment)) return channel_.stream->advance_to(segment.offset + segment.length);
  if (segment.verb == Verb::write) {
    write_bytes_ += segment.length;
    served_.bytes_written += segment.length;
    if (segment.last && (written_ = std::exchange(write_bytes_, 0)) > 0) ++served_.writes;
    return;
  }
  message_bytes_ += segment.length;
  if (!segment.last) return;
  ++messages_;
  receive_ = nullptr;
  if (segment.verb != Verb::send || dropping_ || marks_.immediate) [[unlikely]]
    return end_unusual_message(segment);
  channel_.queues.complete_receive(std::exchange(message_bytes_, 0), Errc::ok, nullptr);
}

void Responder::end_unusual_message(const Segment& segment) noexcept {
  std::uint32_t length = std::exchange(message_bytes_, 0);
  const bool dropped = std::exchange(dropping_, false);
  if (is_immediate(segment.verb)) {
    const Immediate immediate = Immediate::decode(scratch_.data());
    marks_.immediate = immediate.value;
    if (immediate.for_send) return;
    marks_.notice = true;
    length = std::exchange(written_, 0);
  }
  if (invalidates(segment.verb)) marks_.invalidated = segment.key;
  marks_.solicited = segment.verb == Verb::send_solicited || segment.verb == Verb::immediate_solicited ||
                     segment.verb == Verb::send_solicited_invalidate;
  dropped ? channel_.queues.count_drop() : channel_.queues.complete_receive(length, Errc::ok, &marks_);
  marks_ = {};
}

bool Responder::on_read_or_atomic(const Segment& segment, Bytes body) noexcept {
  const bool is_read = segment.verb == Verb::read_request;
  if (segment.sequence != static_cast<std::uint32_t>(responses_.tail() + 1) || responses_.full())
    return channel_.refuse(Fault::bad_sequence, segment);
  if (body.size() != (is_read ? ReadRequest::size : AtomicRequest::size))
    return channel_.refuse(Fault::bad_request, segment);

  std::byte* memory = nullptr;
  if (is_read) {
    const ReadRequest read = ReadRequest::decode(body.data());
    const Fault fault = read.length == 0 ? Fault::none
                                         : channel_.memory.open(read.source_key, read.source_offset, read.length,
                                                                Access::read, memory);
    if (fault != Fault::none) return channel_.refuse(fault, segment, read);
    responses_.push() = {read, false};
    if (read.length == 0 || allows(static_cast<Access>(channel_.memory.opened().rights), device::internal_key))
      return true;
    ++served_.reads;
    served_.bytes_read += read.length;
    return true;
  }
  const AtomicRequest atomic = AtomicRequest::decode(body.data());
  if (atomic.operation != AtomicRequest::fetch_add && atomic.operation != AtomicRequest::compare_swap)
    return channel_.refuse(Fault::bad_opcode, segment);
  const Fault fault = channel_.memory.open(atomic.key, atomic.offset, 8, Access::atomic, memory);
  if (fault != Fault::none) return channel_.refuse(fault, segment);
  std::uint64_t before = word_at(memory).load();
  while (!word_at(memory).compare_exchange_weak(before, atomic.apply(before))) continue;
  responses_.push() = {{.sink_key = atomic.id, .source_offset = before}, true};
  ++served_.atomics;
  return true;
}

bool Responder::frame_response() noexcept {
  Encoder& encoder = channel_.encoder;
  const std::uint32_t room = encoder.room(Verb::read_response);
  if (room == 0) return false;
  const auto& [read, atomic] = responses_.front();
  if (atomic) {
    encoder.add(Verb::atomic_response, ++atomic_sequence_, AtomicResponse{read.sink_key, read.source_offset});
    responses_.pop();
    return true;
  }

  const std::uint32_t remaining = read.length - response_bytes_;
  const Segment segment{.verb = Verb::read_response,
                        .last = remaining <= room,
                        .length = std::min(remaining, room),
                        .key = read.sink_key,
                        .offset = read.sink_offset + response_bytes_};
  std::byte* from = nullptr;
  const Fault fault = remaining == 0 ? Fault::none
                                     : channel_.memory.open(read.source_key, read.source_offset + response_bytes_,
                                                            segment.length, Access::read, from);
  if (fault != Fault::none) {
    const auto sequence = static_cast<std::uint32_t>(responses_.head() + 1);
    return channel_.refuse(fault, untagged(Verb::read_request, ReadRequest::size, sequence));
  }
  // The owner may change granted memory at any time, so a CRC has to be that of a copy.
  if (segment.length > Encoder::most_copied && !channel_.terms.crc) {
    encoder.refer(segment, from, channel_.memory.opened().guard);
  } else {
    fetch_bytes(encoder.stage(segment), from, segment.length);
    encoder.seal(segment);
  }
  response_bytes_ = segment.last ? 0 : response_bytes_ + segment.length;
  if (segment.last) responses_.pop();
  return true;
}

}  // namespace yonder::soft::iwarp
