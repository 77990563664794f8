#pragma once

#include <array>

#include "base/scratch_buffer.hpp"
#include "soft/iwarp/segment.hpp"

namespace yonder::soft::iwarp {

/// Turns a byte stream, cut anywhere, into segments. Small frames are gathered in a buffer, many at a time; a large
/// payload goes straight to its destination. With CRCs on, every frame is gathered and checked before it has any
/// effect.
class Decoder {
 public:
  /// Each call may refuse, which halts `decode`.
  class Sink {
   public:
    /// A segment of a Send, Write, Read Response or Immediate Data starts. If refused, it is offered again by the
    /// next `decode`.
    virtual bool begin(const Segment& segment) noexcept = 0;
    /// Checked memory for the payload from `offset` on: at least one byte of it, or none to refuse.
    virtual std::span<std::byte> destination(const Segment& segment, std::uint32_t offset) noexcept = 0;
    virtual bool end(const Segment& segment) noexcept = 0;
    /// Any other segment, whole.
    virtual bool control(const Segment& segment, Bytes body) noexcept = 0;
    virtual void malformed(Fault fault) noexcept = 0;

   protected:
    ~Sink() = default;
  };

  Decoder(Sink& sink, bool crc);

  /// Where the next bytes of the stream go, in order. The first part may be empty; both are if the sink refuses.
  /// Call it only after `decode` has returned true.
  std::array<std::span<std::byte>, 2> space() noexcept;
  void received(std::size_t size) noexcept;
  /// Returns true when it needs more bytes, and false when the sink halted it.
  bool decode() noexcept;

  /// For a caller that takes frames itself. The next one, if all of it has been gathered and needs no check.
  struct Frame {
    Segment segment;
    Bytes payload;
  };
  [[nodiscard]] std::optional<Frame> peek() const noexcept;
  void skip(const Frame& frame) noexcept {
    start_ += header_size(frame.segment.verb) + frame.payload.size() + trailer_size(frame.payload.size());
  }
  /// Whether `decode` would do nothing, and `space` is all in the buffer.
  [[nodiscard]] bool awaits_small_frame() const noexcept;

  /// The segment whose payload is coming in, if any, and how much of it has been placed.
  [[nodiscard]] const Segment* placing() const noexcept { return placing_ ? &segment_ : nullptr; }
  [[nodiscard]] std::uint32_t placed() const noexcept { return placed_; }
  [[nodiscard]] bool between_frames() const noexcept { return !placing_ && start_ == end_; }

 private:
  enum class Step : std::uint8_t { on, starved, halted };
  /// Of the frame that starts the gathered bytes, of which there are two or more.
  [[nodiscard]] std::size_t unpadded_size() const noexcept {
    return Reader(&buffer_[start_]).get<std::uint16_t>() + std::size_t{2};
  }
  Step start_frame() noexcept;
  Step continue_payload() noexcept;
  bool place(std::size_t size) noexcept;

  Sink& sink_;
  const bool crc_;
  ScratchBuffer buffer_;
  std::size_t start_ = 0;
  std::size_t end_ = 0;
  Segment segment_;
  bool placing_ = false;
  std::uint32_t placed_ = 0;
  std::size_t direct_space_ = 0;
  /// Counts down the frames since the last large one. While there are such, reading far ahead would mean copying.
  int bulk_ = 0;
};

}  // namespace yonder::soft::iwarp
