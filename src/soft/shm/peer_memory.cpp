#include "soft/shm/peer_memory.hpp"

#include "base/errors.hpp"
#include "base/log.hpp"
#include "soft/memory/arena.hpp"

namespace yonder::soft::shm {

PeerMemory::PeerMemory(const Descriptor& keys, Descriptor arena, MappingCache& cache)
    : cache_(&cache), domain_(cache.attach(keys, std::move(arena))), keys_(&MappingCache::keys_of(*domain_)) {}

void PeerMemory::sweep() noexcept {
  swept_at_ = keys_->segments_freed.load(std::memory_order_acquire);
  for (Held& held : held_) {
    if (!held.mapping || keys_->is_live(held.key)) continue;
    if (within(address_of(start_) - address_of(held.mapping->bytes().data()), 0, held.mapping->bytes().size())) {
      view_ = {};
      start_ = nullptr;
      direct_rights_ = Access::none;
    }
    held = {};
  }
  cache_->drop_freed(*domain_);
}

std::span<std::byte> PeerMemory::map_segment(std::uint32_t key) {
  const std::uint32_t segment_key = view_.segment_key == 0 ? key : view_.segment_key;
  for (const Held& held : held_) {
    if (held.key == segment_key && held.mapping) return held.mapping->bytes();
  }
  if (cache_->over_limit()) held_ = {};
  Held& oldest = held_[next_held_++ % held_.size()];
  oldest = {};
  oldest = {segment_key, cache_->map(*domain_, view_, segment_key)};
  return oldest.mapping->bytes();
}

bool PeerMemory::load(std::uint32_t key) noexcept {
  direct_rights_ = Access::none;
  drop_freed();
  if (!keys_->load(key, view_)) return false;
  start_ = nullptr;
  if (view_.segment_length == 0) return true;
  try {
    const std::span<std::byte> segment = map_segment(key);
    const std::uint64_t offset = view_.arena_offset - view_.segment_page * Arena::unit;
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
