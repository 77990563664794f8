#pragma once

#include <sys/uio.h>

#include <array>
#include <memory>
#include <vector>

#include "base/scratch_buffer.hpp"
#include "soft/iwarp/segment.hpp"
#include "soft/memory/key_table.hpp"

namespace yonder::soft::iwarp {

/// Frames segments into a gather list for one system call. Headers and small payloads are copied side by side; a
/// large payload is only referred to.
class Encoder {
 public:
  /// Up to here a copy is cheaper than two more entries in the gather list.
  static constexpr std::uint32_t most_copied = 1024;

  explicit Encoder(bool crc);

  /// Keeps each frame inside one TCP segment of this size, as RFC 5044 (5.1) asks; 0 lets frames span segments.
  /// Another size may be set only while it is empty.
  void set_segment_size(std::size_t size) noexcept {
    segment_size_ = size & ~std::size_t{3};
    aligned_ = size % 4 == 0;
  }

  /// A list that has this many bytes takes no further frame.
  void set_most_bytes(std::size_t bytes) noexcept { most_bytes_ = bytes; }

  /// The largest payload that a further frame may have, which is at least that of any control message; or 0 if the
  /// list has to be sent first.
  [[nodiscard]] std::uint32_t room(Verb verb) const noexcept;

  /// Adds a frame and returns where its payload goes. It counts once `seal` follows.
  std::byte* stage(const Segment& segment) noexcept {
    frame_ = &staging_[staged_];
    segment.encode(frame_);
    return frame_ + header_size(segment.verb);
  }
  void seal(const Segment& segment) noexcept;
  /// Adds an untagged message of fixed size.
  template <class Body>
  void add(Verb verb, std::uint32_t sequence, const Body& body) noexcept {
    const Segment segment = untagged(verb, Body::size, sequence);
    body.encode(stage(segment));
    seal(segment);
  }
  /// Adds a frame whose payload stays where it is, for as long as `guard` is live.
  void refer(const Segment& segment, std::byte* payload, const KeyGuard& guard) noexcept;

  [[nodiscard]] bool empty() const noexcept { return first_ == count_; }
  /// Whether every payload that is referred to, and not yet sent, may still be read.
  [[nodiscard]] bool intact() const noexcept;
  [[nodiscard]] std::span<iovec> unsent() const noexcept { return {&parts_[first_], count_ - first_}; }
  void consume(std::size_t size) noexcept;
  /// Makes the list refer to no memory but its own. Throws if it is not `intact`.
  void copy_payloads();
  /// Frees that copy, once it has been sent.
  void trim() noexcept {
    if (empty()) copied_ = std::vector<std::byte>();
  }
  /// Empties the list onto the end of `bytes`.
  std::vector<std::byte> take_unsent(std::vector<std::byte> bytes = {});

 private:
  static constexpr std::size_t staging_size = 192 << 10;
  static constexpr std::size_t most_parts = 512;

  struct Guarded {
    KeyGuard guard;
    std::size_t last_part;
  };

  void append(std::byte* start, std::size_t size) noexcept;

  const bool crc_;
  std::size_t most_bytes_ = ~std::size_t{0};
  std::size_t segment_size_ = 0;
  bool aligned_ = false;  ///< A full segment of frames ends where TCP's does, so another may follow it.
  ScratchBuffer staging_;
  std::size_t staged_ = 0;
  std::byte* frame_ = nullptr;
  std::unique_ptr<iovec[]> parts_;
  std::size_t first_ = 0;
  std::size_t count_ = 0;
  std::size_t total_ = 0;
  std::vector<Guarded> guards_;
  std::vector<std::byte> copied_;
};

}  // namespace yonder::soft::iwarp
