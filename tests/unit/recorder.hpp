#pragma once

#include <algorithm>
#include <vector>

#include "soft/iwarp/decoder.hpp"

namespace yonder::soft::iwarp {

/// Keeps what a decoder finds in a stream.
class Recorder final : public Decoder::Sink {
 public:
  struct Frame {
    Segment segment;
    std::vector<std::byte> payload;
    bool operator==(const Frame&) const = default;
  };

  explicit Recorder(bool crc) : decoder_(*this, crc) {}

  /// Passes bytes on as reads from a socket would.
  void feed(Bytes bytes) {
    while (!bytes.empty() && fault == Fault::none) {
      std::size_t taken = 0;
      for (const std::span<std::byte> part : decoder_.space()) {
        const std::size_t size = std::min(part.size(), bytes.size() - taken);
        copy_bytes(part.data(), bytes.data() + taken, size);
        taken += size;
      }
      decoder_.received(taken);
      bytes = bytes.subspan(taken);
      decoder_.decode();
    }
  }

  std::vector<Frame> frames;
  Fault fault = Fault::none;

 private:
  bool begin(const Segment& segment) noexcept override {
    payload_.assign(segment.length, {});
    return true;
  }
  std::span<std::byte> destination(const Segment& /*segment*/, std::uint32_t offset) noexcept override {
    return std::span(payload_).subspan(offset);
  }
  bool end(const Segment& segment) noexcept override { return control(segment, payload_); }
  bool control(const Segment& segment, Bytes body) noexcept override {
    frames.push_back({segment, {body.begin(), body.end()}});
    return true;
  }
  void malformed(Fault found) noexcept override { fault = found; }

  std::vector<std::byte> payload_;
  Decoder decoder_;
};

}  // namespace yonder::soft::iwarp
