#include "soft/iwarp/requester.hpp"

namespace yonder::soft::iwarp {
namespace {

using rdma::Opcode;

/// What a Write weighs beyond its bytes.
constexpr std::uint64_t weight_of_a_request = 4 << 10;

Verb verb_of_marked(const Work& send) noexcept {
  if (send.invalidates()) return send.solicited ? Verb::send_solicited_invalidate : Verb::send_invalidate;
  return send.solicited ? Verb::send_solicited : Verb::send;
}

}  // namespace

void Requester::frame_copy(const device::Step& step) noexcept {
  const Segment segment = step.opcode == Opcode::send
                              ? untagged(Verb::send, step.prefix_size() + step.size, ++send_sequence_)
                              : Segment{Verb::write,     true, static_cast<std::uint32_t>(step.size),
                                        step.remote_key, 0,    step.remote_address};
  std::byte* to = channel_.encoder.stage(segment);
  std::memcpy(to, &step.prefix, sizeof(step.prefix));  // With no prefix, the payload or the trailer replaces it.
  copy_bytes(to + step.prefix_size(), step.data, step.size);
  channel_.encoder.seal(segment);
}

bool Requester::frame_request() noexcept {
  Work& work = sends_[issued_];
  if (work.fenced && proved_ < fence_) return false;
  if (work.has_immediate && half_framed_ == (work.opcode == Opcode::write)) [[unlikely]]
    return frame_immediate(work);
  return work.opcode == Opcode::send || work.opcode == Opcode::write ? frame_bytes(work)
                                                                     : frame_read_or_atomic(work);
}

bool Requester::frame_bytes(Work& work) noexcept {
  Encoder& encoder = channel_.encoder;
  const bool write = work.opcode == Opcode::write;
  Segment segment{.verb = write           ? Verb::write
                          : work.marked() ? verb_of_marked(work)
                                          : Verb::send,
                  .key = work.remote_key,
                  .sequence = send_sequence_ + 1,
                  .offset = (write ? work.remote_address : 0) + issued_bytes_};
  const std::uint32_t room = encoder.room(segment.verb);
  if (room == 0) return false;
  const std::uint32_t remaining = work.local.length - issued_bytes_;
  segment.length = std::min(remaining, room);

  MemoryView& memory = channel_.memory;
  const auto part = segment.length > Encoder::most_copied && !work.local.raw
                        ? memory.locate(work.local, issued_bytes_, Access::none)
                        : std::span<std::byte>();
  if (part.size() > Encoder::most_copied) {
    segment.length = static_cast<std::uint32_t>(std::min<std::size_t>(segment.length, part.size()));
    segment.last = segment.length == remaining;
    encoder.refer(segment, part.data(), memory.source().guard);
  } else {
    if (!work.local.raw) segment.length = std::min(segment.length, Encoder::most_copied);
    segment.last = segment.length == remaining;
    if (!memory.gather(work.local, issued_bytes_, {encoder.stage(segment), segment.length}))
      return channel_.stop(bad_local_memory(), issued_);
    encoder.seal(segment);
  }

  issued_bytes_ = segment.last ? 0 : issued_bytes_ + segment.length;
  if (!segment.last) return true;
  if (!write) ++send_sequence_;
  if (write && work.has_immediate) [[unlikely]]
    return half_framed_ = true;
  finish_bytes(work);
  return true;
}

bool Requester::frame_immediate(Work& work) noexcept {
  if (channel_.encoder.room(Verb::immediate) == 0) return false;
  if (work.invalidates()) {
    work.remote_key = work.immediate;  // It goes in the header of the Send itself.
    return half_framed_ = true;
  }
  const bool write = work.opcode == Opcode::write;
  const Verb verb = write && work.solicited ? Verb::immediate_solicited : Verb::immediate;
  channel_.encoder.add(verb, ++send_sequence_, Immediate{work.immediate, !write});
  half_framed_ = true;
  if (write) finish_bytes(work);
  return true;
}

inline void Requester::finish_bytes(Work& work) noexcept {
  half_framed_ = false;
  ++issued_;
  // A peer that takes no Reads cannot prove anything.
  if (reads_.capacity() == 0) work.needs_proof = false;
  if (work.needs_proof) unproved_weight_ += work.local.length + weight_of_a_request;
  if (work.opcode == Opcode::write && !work.needs_proof && !work.streamed()) sent_unconfirmed_ = true;
}

bool Requester::frame_read_or_atomic(const Work& work) noexcept {
  if (reads_.capacity() == 0)
    return channel_.stop({Errc::unsupported, "the peer takes no Reads or atomics: its IRD is 0"}, issued_);
  if (reads_.full() || channel_.encoder.room(Verb::atomic_request) == 0) return false;
  fence_ = ++issued_;
  if (work.opcode == Opcode::read) {
    frame_read({sink_key, 0, work.local.length, work.remote_key, work.remote_address}, &work);
    return true;
  }
  const bool add = work.opcode == Opcode::fetch_add;
  const std::uint32_t sequence = await_response(&work);
  channel_.encoder.add(Verb::atomic_request, sequence,
                       AtomicRequest{.operation = add ? AtomicRequest::fetch_add : AtomicRequest::compare_swap,
                                     .id = sequence,
                                     .key = work.remote_key,
                                     .offset = work.remote_address,
                                     .operand = work.operand,
                                     .operand_mask = add ? 0 : ~std::uint64_t{0},
                                     .compare = add ? 0 : work.compare,
                                     .compare_mask = ~std::uint64_t{0}});
  return true;
}

bool Requester::frame_proof() noexcept {
  if (reads_.full() || channel_.encoder.room(Verb::read_request) == 0) return false;
  // The source STag is not checked (RFC 5040, 5.2.1), but some NICs refuse 0.
  frame_read({sink_key, 0, 0, sink_key, 0}, nullptr);
  return true;
}

void Requester::frame_read(const ReadRequest& read, const Work* request) noexcept {
  const auto& target = channel_.terms.proof_target;
  channel_.encoder.add(
      Verb::read_request, await_response(request),
      read.length == 0 && target ? ReadRequest{sink_key, 0, 1, target->key, target->address} : read);
}

/// Returns the request's message number.
std::uint32_t Requester::await_response(const Work* request) noexcept {
  reads_.push() = {issued_, request};
  unproved_weight_ = 0;
  return static_cast<std::uint32_t>(reads_.tail());
}

bool Requester::begin(const Segment& segment) noexcept {
  const Work* read = reads_.empty() ? nullptr : reads_.front().request;
  if (reads_.empty() || (read != nullptr && read->opcode != Opcode::read))
    return channel_.refuse(Fault::bad_opcode, segment);
  const std::uint32_t length = read == nullptr ? 0 : read->local.length;
  const std::uint32_t remaining = (length == 0 && channel_.terms.proof_target ? 1 : length) - response_bytes_;
  // Peers fill in the STag and offset of an empty response as they like.
  if (segment.length > 0 && segment.key != sink_key) return channel_.refuse(Fault::bad_key, segment);
  if ((segment.length > 0 && segment.offset != response_bytes_) || segment.length > remaining ||
      (segment.last && segment.length != remaining)) {
    return channel_.refuse(Fault::out_of_bounds, segment);
  }
  return true;
}

std::span<std::byte> Requester::destination(std::uint32_t offset) noexcept {
  const auto& [proves, read] = reads_.front();
  if (read == nullptr || read->local.length == 0) return {&proof_byte_, 1};
  const auto part = channel_.memory.locate(read->local, response_bytes_ + offset, Access::local_write);
  if (part.empty()) [[unlikely]] {
    if (read->local.pieces == &no_destination) return dropped_;
    channel_.terminate = {.fault = Fault::local};
    channel_.stop(bad_local_memory(), proves - 1);
  }
  return part;
}

void Requester::end(const Segment& segment) noexcept {
  response_bytes_ = segment.last ? 0 : response_bytes_ + segment.length;
  if (segment.last) finish_read();
}

void Requester::finish_read() noexcept {
  proved_ = reads_.front().proves;
  reads_.pop();
  // Not beyond `released_`: a peer that responds too early must not free a buffer that unsent frames refer to.
  channel_.queues.retire(released_, proved_);
}

bool Requester::on_atomic_response(const Segment& segment, Bytes body) noexcept {
  if (segment.sequence != ++atomic_sequence_) return channel_.refuse(Fault::bad_sequence, segment);
  const Work* atomic = reads_.empty() ? nullptr : reads_.front().request;
  if (atomic == nullptr || !is_atomic(atomic->opcode)) return channel_.refuse(Fault::bad_opcode, segment);
  if (body.size() != AtomicResponse::size) return channel_.refuse(Fault::bad_request, segment);
  const auto [id, before] = AtomicResponse::decode(body.data());
  if (id != static_cast<std::uint32_t>(reads_.head() + 1)) return channel_.refuse(Fault::bad_request, segment);
  if (!channel_.memory.scatter(atomic->local, 0, std::as_bytes(std::span(&before, 1))) &&
      atomic->local.pieces != &no_destination)
    return channel_.stop(bad_local_memory(), reads_.front().proves - 1);
  finish_read();
  return true;
}

/// The earliest unfinished request that a Terminate's culprit may be part of.
std::optional<std::uint64_t> Requester::find_request(const Segment& culprit) const noexcept {
  if (queue_of(culprit.verb) == 1 && !is_tagged(culprit.verb)) {
    const std::uint64_t i = reads_.head() + static_cast<std::uint32_t>(culprit.sequence - 1 - reads_.head());
    if (i < reads_.tail() && reads_[i].request != nullptr) return reads_[i].proves - 1;
  }
  if (takes_receive(culprit.verb)) return find_message(culprit.sequence);
  if (culprit.verb != Verb::write) return {};
  for (std::uint64_t i = sends_.head(); i != sends_.tail() && i <= issued_; ++i) {
    const Work& work = sends_[i];
    if (work.opcode == Opcode::write && work.remote_key == culprit.key &&
        within(culprit.offset - work.remote_address, culprit.length, work.local.length)) {
      return i;
    }
  }
  return {};
}

/// The request that waits for a proof of this message of queue 0.
std::optional<std::uint64_t> Requester::find_message(std::uint32_t sequence) const noexcept {
  const auto messages = [](const Work& work) {
    return (work.opcode == Opcode::send ? 1U : 0U) + (work.has_immediate && !work.invalidates() ? 1U : 0U);
  };
  // The number that the last message of each request has, or will have.
  std::uint32_t last = send_sequence_ + (in_message() && messages(sends_[issued_]) > 0 ? 1 : 0);
  for (std::uint64_t i = issued_ + (in_message() ? 1 : 0); i-- > sends_.head(); last -= messages(sends_[i])) {
    if (last - sequence < messages(sends_[i])) return sends_[i].needs_proof ? std::optional(i) : std::nullopt;
  }
  return {};
}

bool Requester::on_terminate(const Terminate& terminate) noexcept {
  const auto culprit = terminate.culprit ? find_request(*terminate.culprit) : std::nullopt;
  // The peer works in order, so the Writes before the culprit were placed. An unconfirmed Write has left the queue
  // early, though, so with any of those about, the match proves nothing.
  if (culprit && !sent_unconfirmed_) {
    std::uint64_t proved = *culprit;
    for (std::uint64_t i = reads_.head(); i != reads_.tail(); ++i) {
      if (reads_[i].request != nullptr) proved = std::min(proved, reads_[i].proves - 1);
    }
    channel_.queues.retire(proved, proved);
  }
  return channel_.stop(refused_by_peer(terminate.fault, terminate.code), culprit);
}

}  // namespace yonder::soft::iwarp
