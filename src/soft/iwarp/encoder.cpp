#include "soft/iwarp/encoder.hpp"

#include <algorithm>

namespace yonder::soft::iwarp {
namespace {

constexpr std::size_t least_room = untagged_header_size + AtomicRequest::size + crc_size;
constexpr std::size_t most_guards = 64;
static_assert(Terminate::longest <= AtomicRequest::size);

}  // namespace

Encoder::Encoder(bool crc)
    : crc_(crc), staging_(staging_size), parts_(std::make_unique_for_overwrite<iovec[]>(most_parts)) {
  guards_.reserve(most_guards);
}

std::uint32_t Encoder::room(Verb verb) const noexcept {
  if (staged_ + longest_frame > staging_size || count_ + 3 > most_parts || total_ >= most_bytes_ ||
      guards_.size() == most_guards) {
    return 0;
  }
  std::size_t frame = longest_frame;
  if (segment_size_ >= least_room) {
    if (total_ >= segment_size_ && !aligned_) return 0;
    frame = std::min(frame, segment_size_ - total_ % segment_size_);
  }
  return frame < least_room ? 0 : static_cast<std::uint32_t>(frame - header_size(verb) - crc_size);
}

void Encoder::append(std::byte* start, std::size_t size) noexcept {
  total_ += size;
  if (!empty() && static_cast<std::byte*>(parts_[count_ - 1].iov_base) + parts_[count_ - 1].iov_len == start) {
    parts_[count_ - 1].iov_len += size;
  } else {
    parts_[count_++] = {start, size};
  }
}

void Encoder::seal(const Segment& segment) noexcept {
  const std::size_t unpadded = header_size(segment.verb) + segment.length;
  const std::size_t size = unpadded + trailer_size(segment.length);
  Writer(frame_ + unpadded).put<4>(0);
  put_crc(frame_ + size - crc_size, crc_ ? crc32c({frame_, size - crc_size}) : 0);
  staged_ += size;
  append(frame_, size);
}

void Encoder::refer(const Segment& segment, std::byte* payload, const KeyGuard& guard) noexcept {
  std::byte* trailer = stage(segment);
  const std::size_t header = header_size(segment.verb);
  const std::size_t padding = trailer_size(segment.length) - crc_size;
  Writer(trailer).put<4>(0);
  put_crc(trailer + padding,
          crc_ ? crc32c({trailer, padding}, crc32c({payload, segment.length}, crc32c({frame_, header}))) : 0);
  staged_ += header + padding + crc_size;
  append(frame_, header);
  append(payload, segment.length);
  if (guards_.empty() || guards_.back().guard != guard) guards_.push_back({guard, 0});
  guards_.back().last_part = count_ - 1;
  append(trailer, padding + crc_size);
}

bool Encoder::intact() const noexcept {
  return std::all_of(guards_.begin(), guards_.end(),
                     [&](const Guarded& payload) { return payload.last_part < first_ || payload.guard.live(); });
}

void Encoder::consume(std::size_t size) noexcept {
  for (; !empty() && size >= parts_[first_].iov_len; ++first_) size -= parts_[first_].iov_len;
  if (empty()) {
    first_ = count_ = staged_ = total_ = 0;
    guards_.clear();
    return;
  }
  iovec& part = parts_[first_];
  part = {static_cast<std::byte*>(part.iov_base) + size, part.iov_len - size};
}

void Encoder::copy_payloads() {
  if (guards_.empty()) return;
  if (!intact()) throw bad_local_memory();
  const std::size_t total = total_;
  copied_ = take_unsent();
  append(copied_.data(), copied_.size());
  total_ = total;  // It says where TCP's segments end.
}

std::vector<std::byte> Encoder::take_unsent(std::vector<std::byte> bytes) {
  for (const iovec& part : unsent()) {
    const auto* start = static_cast<const std::byte*>(part.iov_base);
    bytes.insert(bytes.end(), start, start + part.iov_len);
  }
  consume(total_);
  return bytes;
}

}  // namespace yonder::soft::iwarp
