#pragma once

#include <cstdint>
#include <limits>
#include <utility>

#include "connection/protocol/managed.hpp"

namespace yonder::detail {

/// One end's account of credits and rendezvous in managed mode. Nothing else changes them or builds a header, and
/// it does no I/O.
///
/// A message, small or large, takes one of the credits that the peer has given. Every header returns the credits,
/// and acknowledges the rendezvous, that the peer is owed at that moment.
class FlowControl {
 public:
  /// For plain mode: credits never run out, and the peer is owed nothing.
  FlowControl() = default;
  /// `window` is the number of messages that this end can take.
  explicit FlowControl(std::uint32_t window) noexcept
      : credits_(0),
        most_unread_(managed::most_rendezvous(window)),
        threshold_(managed::credit_threshold(window)),
        batch_(std::max(window / 4, 1U)),
        until_batch_(batch_),
        credits_per_batch_(batch_) {}

  void meet(std::uint32_t peer_window) noexcept { credits_ = peer_window_ = peer_window; }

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

  /// A rendezvous is open from its announcement until the peer has read it and its key is closed.
  [[nodiscard]] std::uint32_t most_open() const noexcept { return most_unread_; }
  [[nodiscard]] bool may_announce() const noexcept { return unread_ + closable_ < most_unread_; }
  void on_announced() noexcept { ++unread_; }
  [[nodiscard]] std::uint32_t unread() const noexcept { return unread_; }
  [[nodiscard]] std::uint32_t closable() const noexcept { return closable_; }
  void on_closed() noexcept { --closable_; }

  /// Whether a Send that takes no credit has to go now, and its header.
  [[nodiscard]] bool control_due() const noexcept {
    return end_due_ || owed_.acknowledged > 0 || owed_.credits >= threshold_;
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
    unread_ -= header.acknowledged;
    closable_ += header.acknowledged;
    return true;
  }
  [[nodiscard]] bool take_rendezvous() noexcept {
    if (to_read_ == managed::most_rendezvous(~0U)) return false;
    ++to_read_;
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

 private:
  std::uint64_t credits_ = std::numeric_limits<std::uint64_t>::max();
  managed::Header owed_;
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
};

}  // namespace yonder::detail
