#include "soft/shm/peer_memory.hpp"

#include "base/errors.hpp"
#include "base/log.hpp"

namespace yonder::soft::shm {
namespace {

// The peer does not say when it frees a segment, so the cache starts over at these limits.
constexpr std::size_t most_segments = 1024;
constexpr std::uint64_t most_bytes = std::uint64_t{1} << 38;

}  // namespace

PeerMemory::PeerMemory(const Descriptor& keys, Descriptor arena) : arena_(std::move(arena)) {
  check_shared_file(keys, 0, sizeof(KeyTable));
  keys_ = Mapping(keys, 0, sizeof(KeyTable), false);
}

std::span<std::byte> PeerMemory::map_segment() {
  if (const auto known = segments_.find(view_.segment_offset); known != segments_.end())
    return known->second.bytes();
  if (segments_.size() == most_segments || mapped_bytes_ > most_bytes) {
    segments_.clear();
    mapped_bytes_ = 0;
  }
  check_shared_file(arena_, view_.segment_offset, view_.segment_length);
  Mapping mapping(arena_, view_.segment_offset, view_.segment_length);
  mapped_bytes_ += view_.segment_length;
  return segments_.emplace(view_.segment_offset, std::move(mapping)).first->second.bytes();
}

bool PeerMemory::load(std::uint32_t key) noexcept {
  direct_rights_ = Access::none;
  if (!keys_.as<KeyTable>().load(key, view_)) return false;
  start_ = nullptr;
  if (view_.segment_length == 0) return true;
  try {
    const std::span<std::byte> segment = map_segment();
    const std::uint64_t offset = view_.arena_offset - view_.segment_offset;
    if (!within(offset, view_.length, segment.size())) return true;
    start_ = segment.data() + offset;
    if (view_.check(user_, view_.address, 0, Access::none) == Fault::none)
      direct_rights_ = static_cast<Access>(view_.rights);
  } catch (...) {
    log::write(log::Area::shm, log::Level::warn, "cannot map the peer's memory, so the peer does the copying: {}",
               current_error().what());
  }
  return true;
}

}  // namespace yonder::soft::shm
