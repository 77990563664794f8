#include "soft/shm/peer_memory.hpp"

#include "base/errors.hpp"
#include "base/log.hpp"
#include "soft/memory/arena.hpp"

namespace yonder::soft::shm {
namespace {

void log_mapping_failure() noexcept {
  log::write(log::Area::shm, log::Level::warn, "cannot map the peer's memory, so the peer does the copying: {}",
             current_error().what());
}

}  // namespace

PeerMemory::PeerMemory(const Descriptor& keys, Descriptor arena, FileExchange& files, MappingCache& cache)
    : files_(&files),
      cache_(&cache),
      domain_(cache.attach(keys, std::move(arena))),
      keys_(&MappingCache::keys_of(*domain_)) {}

std::shared_ptr<const std::byte> PeerMemory::keep(std::uint64_t address) const noexcept {
  for (const Held& held : held_) {
    if (!held.mapping) continue;
    const auto bytes = held.mapping->bytes();
    if (address_of(start_) - address_of(bytes.data()) < bytes.size()) return {held.mapping, at(address)};
  }
  return {};
}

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

void PeerMemory::take_file() noexcept {
  const FileExchange::Reply reply = files_->take_reply();
  if (!keys_->is_live(reply.segment_key)) return;
  try {
    try {
      check_adopted_file(reply.range, reply.from_own_user);
      cache_->add_file(*domain_, reply.segment_key, reply.range);
    } catch (const Error&) {
      log_mapping_failure();
      cache_->add_file(*domain_, reply.segment_key, {});
    }
  } catch (...) {
    log_mapping_failure();
  }
}

const Mapping* PeerMemory::map_segment(std::uint32_t key) {
  const std::uint32_t segment_key = view_.segment_key == 0 ? key : view_.segment_key;
  for (const Held& held : held_) {
    if (held.key == segment_key && held.mapping) return held.mapping.get();
  }
  if (cache_->over_limit()) held_ = {};
  Held& oldest = held_[next_held_ % held_.size()];
  oldest = {};
  oldest = {segment_key, view_.in_adopted_file() ? cache_->find_file(*domain_, segment_key)
                                                 : cache_->map(*domain_, view_, segment_key)};
  if (oldest.mapping) ++next_held_;
  return oldest.mapping.get();
}

bool PeerMemory::load(std::uint32_t key) noexcept {
  direct_rights_ = Access::none;
  drop_freed();
  start_ = nullptr;
  awaits_file_ = false;
  if (!keys_->load(key, view_)) {
    view_ = {};
    return false;
  }
  if (view_.segment_length == 0 && !view_.in_adopted_file()) return true;
  try {
    const Mapping* segment = map_segment(key);
    if (segment == nullptr) {
      awaits_file_ = true;
      files_->request(view_.segment_key);
      return true;
    }
    const auto rights = static_cast<Access>(view_.rights);
    const std::uint64_t offset = view_.arena_offset - view_.segment_page * Arena::unit;
    if (!within(offset, view_.length, segment->bytes().size()) || segment->bytes().empty()) return true;
    if (!segment->writable() && (rights & (Access::write | Access::atomic)) != Access::none) return true;
    start_ = segment->bytes().data() + offset;
    if (view_.check(user_, view_.address, 0, Access::none) == Fault::none) direct_rights_ = rights;
  } catch (...) {
    log_mapping_failure();
  }
  return true;
}

}  // namespace yonder::soft::shm
