#pragma once

#include <functional>

#include "device/stream.hpp"
#include "soft/memory/memory_view.hpp"

namespace yonder::soft {

/// Decides where the peer's streamed Writes go: to the read that is under way, or else to the buffer.
class InboundStream {
 public:
  /// `on_filled` is called when a read has all its bytes, unless `begin_read` has said so.
  InboundStream(MemoryView& memory, ByteQueue& buffer, std::uint64_t limit, std::function<void()> on_filled)
      : memory_(memory), buffer_(buffer), limit_(limit), on_filled_(std::move(on_filled)) {}

  /// Fills the read from the buffer, and returns whether that was enough.
  bool begin_read(const rdma::Piece& into) noexcept {
    read_ = into;
    refusals_ = 0;
    std::byte* start = buffer_.size() > 0 ? memory_.resolve(into, Access::local_write) : nullptr;
    filled_ = start == nullptr ? 0 : static_cast<std::uint32_t>(buffer_.take({start, into.length}));
    buffer_.stock();  // A reader that is late only now and then allocates nothing for that.
    return !reading();
  }
  [[nodiscard]] bool reading() const noexcept { return filled_ < read_.length; }
  /// Its memory was gone when it began.
  [[nodiscard]] bool has_lost_read() const noexcept { return reading() && buffer_.size() > 0; }
  std::uint32_t withdraw_read() noexcept { return read_.length = filled_; }

  /// The rest is for wires. `check` is for the start of a Write, or of a segment of one.
  [[nodiscard]] Fault check(std::uint64_t address, std::uint64_t length) const noexcept {
    if (address != next_address_) return Fault::out_of_bounds;
    return buffer_.size() + length > limit_ ? Fault::too_long : Fault::none;
  }
  /// Whether those bytes should wait on the wire. With no read under way they do for a few polls, in which a
  /// running application starts one, and so saves a copy.
  bool defers() noexcept {
    return !reading() && (refusals_ = std::min(refusals_ + 1, most_refusals)) < most_refusals;
  }

  /// Memory for at least one of the next bytes, or none if there is none.
  std::span<std::byte> space() noexcept {
    if (!reading()) return buffer_.space();
    std::byte* start = memory_.resolve(read_, Access::local_write);
    return start == nullptr ? std::span<std::byte>() : std::span(start + filled_, read_.length - filled_);
  }
  /// The bytes below `address` have been placed, those since the last call all in one `space`.
  void advance_to(std::uint64_t address) noexcept {
    const auto size = static_cast<std::uint32_t>(address - std::exchange(next_address_, address));
    if (!reading()) return buffer_.commit(size);
    filled_ += size;
    if (reading()) return;
    refusals_ = 0;
    on_filled_();
  }

 private:
  static constexpr unsigned most_refusals = 6;

  MemoryView& memory_;
  ByteQueue& buffer_;
  const std::uint64_t limit_;
  const std::function<void()> on_filled_;
  std::uint64_t next_address_ = device::stream_start;
  rdma::Piece read_{};
  std::uint32_t filled_ = 0;
  unsigned refusals_ = 0;
};

}  // namespace yonder::soft
