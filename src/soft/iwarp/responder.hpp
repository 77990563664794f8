#pragma once

#include "device/access_counts.hpp"
#include "soft/iwarp/channel.hpp"

namespace yonder::soft::iwarp {

/// Carries out the peer's requests, none of which is trusted, and frames the responses.
class Responder {
 public:
  explicit Responder(Channel& channel) : channel_(channel), responses_(channel.terms.reads_in) {}

  /// As in `Decoder::Sink`. A Write's key is checked for each part that is placed.
  bool begin_write(const Segment& segment) noexcept { return !is_streamed(segment) || begin_streamed(segment); }
  bool begin_message(const Segment& segment) noexcept;
  std::span<std::byte> destination(const Segment& segment, std::uint32_t offset) noexcept;
  void end(const Segment& segment) noexcept;
  bool on_read_or_atomic(const Segment& segment, Bytes body) noexcept;

  /// As in `Rdmap`.
  bool end_input(const Segment* placing, std::uint32_t placed) noexcept {
    if (placing != nullptr && is_streamed(*placing)) channel_.stream->advance_to(placing->offset + placed);
    return std::exchange(deferred_, false);
  }

  /// The segment that has halted the decoder, since it found no receive.
  [[nodiscard]] const std::optional<Segment>& waiting() const noexcept { return waiting_; }
  void stop_waiting() noexcept { waiting_.reset(); }

  /// For a caller that takes a Send itself: whether this is all of the next message, and that it has been taken.
  [[nodiscard]] bool is_next_send(const Segment& segment) const noexcept {
    return segment.verb == Verb::send && segment.last && segment.offset == 0 && segment.sequence == messages_ + 1 &&
           receive_ == nullptr && !marks_.immediate;
  }
  void skip_send() noexcept { ++messages_; }

  [[nodiscard]] bool has_output() const noexcept { return !responses_.empty(); }
  [[nodiscard]] bool in_message() const noexcept { return response_bytes_ > 0; }
  [[nodiscard]] std::uint32_t next_length() const noexcept {
    return has_output() ? responses_.front().read.length : 0;
  }
  [[nodiscard]] bool owes_only_a_proof() const noexcept {
    return responses_.size() == 1 && responses_.front().read.length == 0 && !responses_.front().atomic;
  }
  [[nodiscard]] const device::AccessCounts& served() const noexcept { return served_; }
  /// Adds one frame, or returns false.
  bool frame() noexcept { return has_output() && frame_response(); }

 private:
  /// For an atomic, `sink_key` holds its id and `source_offset` the word's earlier value.
  struct Response {
    ReadRequest read;
    bool atomic;
  };

  [[nodiscard]] bool is_streamed(const Segment& segment) const noexcept {
    return segment.verb == Verb::write && device::is_streamed(rdma::Opcode::write, segment.key, segment.offset) &&
           channel_.stream != nullptr;
  }
  bool begin_streamed(const Segment& segment) noexcept;
  [[gnu::noinline]] void end_unusual_message(const Segment& segment) noexcept;
  bool frame_response() noexcept;

  Channel& channel_;
  RingQueue<Response> responses_;     ///< Item n is for the message number n + 1.
  std::uint32_t response_bytes_ = 0;  ///< Framed, of the first.
  std::uint32_t atomic_sequence_ = 0;
  std::uint32_t messages_ = 0;        ///< Whole ones, on queue 0.
  const Receive* receive_ = nullptr;  ///< This and the next three are of the message that is coming in.
  std::uint32_t message_bytes_ = 0;
  Marks marks_;
  bool dropping_ = false;
  bool deferred_ = false;
  std::optional<Segment> waiting_;
  std::uint32_t write_bytes_ = 0;  ///< Of the Write that is coming in, and of the last whole one.
  std::uint32_t written_ = 0;
  device::AccessCounts served_;
  std::array<std::byte, 1024> scratch_{};  ///< Takes immediate data, and what is dropped.
};

}  // namespace yonder::soft::iwarp
