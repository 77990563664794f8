#pragma once

#include "device/data_path.hpp"
#include "soft/iwarp/channel.hpp"
#include "soft/queues/withdrawal.hpp"

namespace yonder::soft::iwarp {

/// Frames the send queue's requests, and completes them from the peer's responses, none of which is trusted. RDMAP
/// does not acknowledge a Write, so a proof follows a run of them: a Read of no bytes.
class Requester {
 public:
  /// The STag in our Read Requests. Offsets count from 0 through the request's list, which lets a Read scatter and
  /// keeps our real keys from the peer.
  static constexpr std::uint32_t sink_key = 0x100;

  Requester(Channel& channel, const RingQueue<Work>& sends)
      : channel_(channel), sends_(sends), reads_(channel.terms.reads_out) {}

  /// The request that is framed next, if any, and how many before it are unfinished.
  [[nodiscard]] const Work* next() const noexcept { return issued_ == sends_.tail() ? nullptr : &sends_[issued_]; }
  [[nodiscard]] std::uint64_t in_flight() const noexcept { return issued_ - sends_.head(); }
  [[nodiscard]] bool has_output() const noexcept { return issued_ != sends_.tail() || unproved_weight_ > 0; }
  [[nodiscard]] bool in_message() const noexcept { return issued_bytes_ > 0 || half_framed_; }
  /// A long run of Writes gets proofs in between, so that the first complete before the last are sent.
  [[nodiscard]] bool proof_is_due() const noexcept { return unproved_weight_ >= 512 << 10; }

  /// Each adds one frame, or returns false.
  bool frame() noexcept {
    return issued_ != sends_.tail() ? frame_request() : unproved_weight_ > 0 && frame_proof();
  }
  bool frame_proof() noexcept;
  /// A whole Send or Write that is not in the send queue. The caller has seen that there is room.
  void frame_copy(const device::Step& step) noexcept;
  /// All that was framed has left.
  void on_sent() noexcept {
    if (std::exchange(released_, issued_) != issued_) channel_.queues.retire(released_, proved_);
  }

  void withdraw(std::uint64_t id, const device::MakeCopy& copy) {
    dropped_.resize(64 << 10);
    channel_.encoder.copy_payloads();
    withdraw_request(sends_, channel_.memory, id, copy, issued_, issued_bytes_);
  }

  /// Read Responses, as in `Decoder::Sink`.
  bool begin(const Segment& segment) noexcept;
  std::span<std::byte> destination(std::uint32_t offset) noexcept;
  void end(const Segment& segment) noexcept;
  bool on_atomic_response(const Segment& segment, Bytes body) noexcept;
  bool on_terminate(const Terminate& terminate) noexcept;

 private:
  /// A Read or atomic. Its response proves that the requests below `proves` have been carried out.
  struct OutstandingRead {
    std::uint64_t proves;
    const Work* request;  ///< Number `proves - 1`, or null for a proof.
  };

  bool frame_request() noexcept;
  bool frame_bytes(Work& work) noexcept;
  [[gnu::noinline]] bool frame_immediate(Work& work) noexcept;
  void finish_bytes(Work& work) noexcept;
  bool frame_read_or_atomic(const Work& work) noexcept;
  void frame_read(const ReadRequest& read, const Work* request) noexcept;
  std::uint32_t await_response(const Work* request) noexcept;
  void finish_read() noexcept;
  [[nodiscard]] std::optional<std::uint64_t> find_request(const Segment& culprit) const noexcept;
  [[nodiscard]] std::optional<std::uint64_t> find_message(std::uint32_t sequence) const noexcept;

  Channel& channel_;
  const RingQueue<Work>& sends_;
  std::uint64_t issued_ = 0;  ///< The request in hand, and how many of its bytes are framed.
  std::uint32_t issued_bytes_ = 0;
  bool half_framed_ = false;  ///< A request with immediate data is two messages, and the first is framed.
  bool sent_unconfirmed_ = false;
  std::uint64_t released_ = 0;  ///< Requests below this have left.
  std::uint64_t proved_ = 0;
  std::uint64_t fence_ = 0;            ///< A fenced request waits until those below this are proved.
  std::uint64_t unproved_weight_ = 0;  ///< Of the Writes since the last Read or atomic.
  RingQueue<OutstandingRead> reads_;   ///< Item n has the message number n + 1.
  std::uint32_t response_bytes_ = 0;
  std::uint32_t send_sequence_ = 0;  ///< The latest message number on queue 0, and on the peer's queue 3.
  std::uint32_t atomic_sequence_ = 0;
  std::byte proof_byte_{};          ///< Takes what is read from `Terms::proof_target`.
  std::vector<std::byte> dropped_;  ///< Takes the responses to withdrawn Reads.
};

}  // namespace yonder::soft::iwarp
