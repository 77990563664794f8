#pragma once

#include "soft/iwarp/decoder.hpp"
#include "soft/iwarp/requester.hpp"
#include "soft/iwarp/responder.hpp"

namespace yonder::soft::iwarp {

/// One end of an RDMAP stream, with no socket and no clock: bytes in, bytes and events out. Once `Queues::stop` has
/// been called, only `last_bytes` may follow.
class Rdmap final : private Decoder::Sink {
 public:
  /// An initiator starts with its ready message among the `unsent` bytes.
  Rdmap(const Terms& terms, Queues& queues, const RingQueue<Work>& sends, MemoryView& memory,
        InboundStream* stream);

  /// Bytes come in through this.
  [[nodiscard]] Decoder& decoder() noexcept { return decoder_; }
  /// After the last `decode` for now. Returns whether that was halted by a streamed Write, and should be repeated
  /// soon.
  bool end_input() noexcept { return responder_.end_input(decoder_.placing(), decoder_.placed()); }
  [[nodiscard]] const Requester& requester() const noexcept { return requester_; }
  [[nodiscard]] const device::AccessCounts& served() const noexcept { return responder_.served(); }
  /// Whether `decode` is halted by a message that has no receive. It is offered again after `resume`.
  [[nodiscard]] bool awaits_receive() const noexcept { return responder_.waiting().has_value(); }
  void resume() noexcept { responder_.stop_waiting(); }
  void refuse_awaiting() noexcept { channel_.refuse(Fault::no_receive, responder_.waiting()); }

  /// The payload of the next message, if that is a Send that lies whole in the decoder's buffer. Skipping it takes
  /// no receive.
  [[nodiscard]] std::optional<Bytes> peek_send() const noexcept {
    const auto frame = decoder_.peek();
    return frame && may_send_ && responder_.is_next_send(frame->segment) ? std::optional(frame->payload)
                                                                         : std::nullopt;
  }
  void skip_send(Bytes payload) noexcept {
    decoder_.skip({{Verb::send}, payload});
    responder_.skip_send();
  }

  [[nodiscard]] bool has_output() const noexcept {
    return requester_.has_output() || responder_.has_output() || !channel_.encoder.empty();
  }
  [[nodiscard]] bool owes_only_a_proof() const noexcept {
    return responder_.owes_only_a_proof() && !requester_.has_output() && channel_.encoder.empty();
  }
  /// Whether nothing is framed, and the next message is long enough for the segment size to matter.
  [[nodiscard]] bool needs_segment_size() const noexcept;
  void set_segment_size(std::size_t size) noexcept { channel_.encoder.set_segment_size(size); }
  /// Adds frames until about `budget` bytes are unsent. Returns whether there are any that may be sent.
  bool frame(std::size_t budget) noexcept;
  /// Copies a whole Send or unconfirmed Write to the unsent bytes, if it fits and overtakes no request.
  bool copy(const device::Step& step) noexcept {
    if (step.prefix_size() + step.size >= channel_.encoder.room(Verb::send) || responder_.in_message() ||
        requester_.next() != nullptr)
      return false;
    requester_.frame_copy(step);
    return holds_completed_ = true;
  }
  void withdraw(std::uint64_t id, const device::MakeCopy& copy) { requester_.withdraw(id, copy); }
  void trim() noexcept { channel_.encoder.trim(); }
  /// Adds a Write of no bytes, which has no effect on the peer, unless other bytes are on their way.
  void frame_empty_write() noexcept;
  [[nodiscard]] std::span<iovec> unsent() const noexcept { return channel_.encoder.unsent(); }
  /// Returns whether that was all.
  bool on_sent(std::size_t size) noexcept;

  /// What is still owed to the peer at the end, which may be no bytes; or nothing, if the connection is aborted.
  std::optional<std::vector<std::byte>> last_bytes();
  [[nodiscard]] bool has_refused() const noexcept { return channel_.terminate.has_value(); }

 private:
  bool frame_next_message() noexcept;
  bool begin(const Segment& segment) noexcept override;
  std::span<std::byte> destination(const Segment& segment, std::uint32_t offset) noexcept override;
  bool end(const Segment& segment) noexcept override;
  bool control(const Segment& segment, Bytes body) noexcept override;
  void malformed(Fault fault) noexcept override { channel_.refuse(fault); }

  Channel channel_;
  Decoder decoder_;
  Requester requester_;
  Responder responder_{channel_};
  bool may_send_;  ///< The accepting side waits for the initiator's first frame (RFC 5044, 7.1.2).
  bool response_first_ = true;
  bool holds_completed_ = false;  ///< The unsent bytes have Sends that have completed already.
  bool terminated_by_peer_ = false;
};

}  // namespace yonder::soft::iwarp
