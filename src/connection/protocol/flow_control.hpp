#pragma once

#include <cstdint>
#include <limits>
#include <utility>

#include "base/ring_queue.hpp"
#include "connection/protocol/managed.hpp"

namespace yonder::detail {

/// One end's account of credits, streamed bytes and rendezvous in managed mode. Nothing else changes them or builds
/// a header, and it does no I/O.
///
/// A message, small or large, takes one of the credits that the peer has given. Every header returns the credits,
/// and acknowledges the rendezvous, that the peer is owed at that moment. A streamed message also takes
/// its bytes of the peer's stream window, which come back with its credit.
class FlowControl {
 public:
  /// For plain mode: credits never run out, and the peer is owed nothing.
  FlowControl() = default;
  /// `window` is the number of messages that this end can take, and `stream_window` the streamed bytes.
  explicit FlowControl(std::uint32_t window, std::uint32_t stream_window = 0) noexcept
      : credits_(0),
        window_(window),
        stream_window_(stream_window),
        most_unread_(managed::most_rendezvous(window)),
        threshold_(managed::credit_threshold(window)),
        batch_(std::max(window / 4, 1U)),
        until_batch_(batch_),
        credits_per_batch_(batch_) {}

  void meet(std::uint32_t peer_window, std::uint32_t peer_stream_window = 0) {
    credits_ = peer_window_ = peer_window;
    peer_stream_window_ = peer_stream_window;
    if (peer_stream_window_ > 0) streamed_ = RingQueue<Streamed>(peer_window);
    // The peer has no more receives for these returns than its window.
    stream_return_ = stream_window_ / std::clamp(peer_window, 1U, managed::stream_returns);
  }
  /// For a link whose round trip is long: credits that wait here would leave it idle. Before the first message.
  void return_credits_early() noexcept {
    if (peer_stream_window_ > 0 && peer_window_ >= managed::stream_returns + managed::early_returns)
      threshold_ = batch_ = until_batch_ = credits_per_batch_ = (window_ - 1) / managed::early_returns + 1;
  }

  // Sending.

  [[nodiscard]] std::uint64_t credits() const noexcept { return credits_; }
  /// The header of a Send that returns nothing.
  static std::uint32_t bare_header(managed::Type type, bool notice = false) noexcept {
    return managed::Header{type, notice}.as_word();
  }
  /// `bare` with what is owed now. Call `on_header_sent` if it goes out.
  [[nodiscard, gnu::always_inline]] std::uint32_t with_returns(std::uint32_t bare) const noexcept {
    return (bare & managed::Header::kind_bits) |
           managed::Header{{}, false, owed_.acknowledged, owed_.credits}.as_word();
  }
  void on_header_sent() noexcept { owed_ = {}; }
  void spend(std::uint64_t messages) noexcept { credits_ -= messages; }

  /// Not behind a rendezvous: the stream would overtake the response to its Read, and have to be buffered.
  [[nodiscard]] bool suits_stream(std::uint64_t size) const noexcept {
    return unread_ == 0 && size <= peer_stream_window_;
  }
  [[nodiscard]] bool fits_stream_window(std::uint64_t size) noexcept {
    for (; !streamed_.empty() && streamed_.front().number < returned_; streamed_.pop())
      stream_freed_ = streamed_.front().end;
    return size <= peer_stream_window_ - (stream_sent_ - stream_freed_);
  }
  /// Before its credit is spent. Gives the message's place in the stream.
  std::uint64_t on_streamed(std::uint64_t size) noexcept {
    streamed_.push() = {returned_ + peer_window_ - credits_, stream_sent_ + size};
    return std::exchange(stream_sent_, stream_sent_ + size);
  }

  /// A rendezvous is open from its announcement until the peer has read it and its key is closed.
  [[nodiscard]] std::uint32_t most_open() const noexcept { return most_unread_; }
  [[nodiscard]] bool may_announce() const noexcept { return unread_ + closable_ < most_unread_; }
  void on_announced() noexcept { ++unread_; }
  [[nodiscard]] std::uint32_t unread() const noexcept { return unread_; }
  [[nodiscard]] std::uint32_t closable() const noexcept { return closable_; }
  void on_closed() noexcept { --closable_; }

  /// Whether a Send that takes no credit has to go now, and its header.
  [[nodiscard]] bool control_due() const noexcept {
    return end_due_ || owed_.urgent || owed_.acknowledged > 0 || owed_.credits >= threshold_;
  }
  [[nodiscard]] std::uint32_t control_header() const noexcept {
    return bare_header(end_due_ ? managed::Type::end : managed::Type::control);
  }
  void on_control_sent() noexcept { end_due_ = false; }
  void end() noexcept { end_due_ = true; }
  [[nodiscard]] bool end_due() const noexcept { return end_due_; }

  // Receiving. Those that return false have found the peer breaking the protocol, and change nothing.

  [[nodiscard]] bool take_returns(const managed::Header& header) noexcept {
    if (credits_ + header.credits > peer_window_ || header.acknowledged > unread_) return false;
    credits_ += header.credits;
    returned_ += header.credits;
    unread_ -= header.acknowledged;
    closable_ += header.acknowledged;
    return true;
  }
  [[nodiscard]] bool take_rendezvous() noexcept {
    if (to_read_ == managed::most_rendezvous(~0U)) return false;
    ++to_read_;
    return true;
  }
  [[nodiscard]] bool take_streamed(std::uint64_t size) noexcept {
    if (size > stream_window_ - stream_held_) return false;
    stream_held_ += size;
    return true;
  }
  /// The peer's rendezvous that have come and are not yet read.
  [[nodiscard]] std::uint32_t to_read() const noexcept { return to_read_; }
  void on_read(std::uint32_t count) noexcept {
    to_read_ -= count;
    owed_.acknowledged += count;
  }
  /// The application has taken a message. True says that a batch of credits has become owed, so the receives that
  /// were used must be posted again before the next header is built.
  [[nodiscard, gnu::always_inline]] bool on_taken() noexcept {
    if (--until_batch_ > 0) [[likely]]
      return false;
    until_batch_ = batch_;
    owed_.credits += credits_per_batch_;
    return true;
  }
  /// After that, if the message was streamed. True means the same.
  [[nodiscard]] bool on_streamed_taken(std::uint64_t size) noexcept {
    stream_held_ -= size;
    if ((stream_taken_ += size) < stream_return_) return false;
    stream_taken_ = 0;
    owed_.credits += batch_ - std::exchange(until_batch_, batch_);
    owed_.urgent = owed_.credits > 0;
    return true;
  }

 private:
  struct Owed {
    std::uint16_t credits = 0;
    std::uint8_t acknowledged = 0;
    bool urgent = false;
  };
  /// A streamed message whose credit may not be back.
  struct Streamed {
    std::uint64_t number;  ///< Among all messages, from 0.
    std::uint64_t end;     ///< In the stream.
  };

  std::uint64_t credits_ = std::numeric_limits<std::uint64_t>::max();
  Owed owed_;
  std::uint32_t window_ = 0;
  std::uint32_t stream_window_ = 0;
  bool end_due_ = false;
  std::uint32_t peer_window_ = 0;
  std::uint32_t most_unread_ = 0;
  std::uint32_t unread_ = 0;
  std::uint32_t closable_ = 0;
  std::uint32_t to_read_ = 0;
  std::uint32_t threshold_ = 1;
  std::uint32_t batch_ = 1;
  std::uint32_t until_batch_ = 1;
  std::uint32_t credits_per_batch_ = 0;

  std::uint32_t peer_stream_window_ = 0;
  std::uint32_t stream_return_ = 0;  ///< Credits go back whenever this many streamed bytes have been taken.
  std::uint64_t returned_ = 0;       ///< Credits, in all.
  RingQueue<Streamed> streamed_;
  std::uint64_t stream_sent_ = 0;
  std::uint64_t stream_freed_ = 0;
  std::uint64_t stream_held_ = 0;   ///< Announced by the peer, and not yet taken.
  std::uint64_t stream_taken_ = 0;  ///< Since the last return for their sake.
};

}  // namespace yonder::detail
