#include "connection/memory/pool.hpp"

#include <bit>

#include "base/bytes.hpp"
#include "base/errors.hpp"
#include "base/log.hpp"
#include "base/sanitizer.hpp"
#include "connection/memory/pages.hpp"
#include "device/access_counts.hpp"

namespace yonder::detail {
namespace {

constexpr std::size_t smallest_block = 64;
constexpr std::size_t page = 4096;
constexpr std::size_t largest_alignment = 2 << 20;
constexpr std::size_t largest_request = std::size_t{1} << 48;
constexpr std::size_t most_classes = 64;

struct Fit {
  std::size_t shelf;
  std::size_t block_size;
};

/// Powers of two up to 128 KiB, then four steps to each doubling.
Fit fit(std::size_t size) noexcept {
  const std::size_t above = std::bit_ceil(std::max(size, smallest_block));
  const std::size_t step = above <= (128 << 10) ? above : above / 8;
  const std::size_t block_size = round_up(size, step);
  return {static_cast<std::size_t>(std::countr_zero(above)) * 4 - 24 + (above - block_size) / step, block_size};
}

/// Slabs start small, since a NIC pins all of one, and grow with their shelf, so that they stay few.
std::size_t blocks_per_slab(std::size_t block_size, std::size_t shelf_bytes) noexcept {
  if (block_size > (128 << 10)) return 1;
  const std::size_t least = std::clamp<std::size_t>(block_size * 16, page * 4, 128 << 10);
  return std::clamp<std::size_t>(std::bit_floor(shelf_bytes / 8), least, 64 << 20) / block_size;
}

void check_classes(std::span<const SizeClass> classes) {
  if (classes.size() > most_classes) {
    throw make_error(Errc::invalid_argument, "size_classes has more than {} entries", most_classes);
  }
  std::size_t previous = 0;
  for (const auto& [size, minimum, maximum] : classes) {
    if (size <= std::exchange(previous, size) || size > largest_request) {
      throw make_error(Errc::invalid_argument, "size_classes must ascend from 1 byte to 256 TiB; {} does not",
                       size);
    }
    if ((maximum != 0 && minimum > maximum) || minimum > largest_request / std::max(size, page)) {
      throw make_error(Errc::invalid_argument, "the size class of {} bytes has too large a minimum, {}", size,
                       minimum);
    }
  }
}

}  // namespace

Slab::Slab(rdma::MemoryRegion region, std::size_t size_of_block, Shelf& home)
    : extent(std::move(region)),
      block_size(size_of_block),
      shelf(home),
      blocks(size() / block_size),
      classes(blocks.size()) {
  for (Block& block : blocks) {
    block.extent = &extent;
    block.slab = this;
  }
}

Slab::~Slab() { set_poisoned(extent.bytes().data(), size(), false); }

Pool::Pool(const DeviceUse& soft, const DomainOptions& options)
    : soft_(soft),
      limit_(options.max_pool_bytes == 0 ? UINT64_MAX : options.max_pool_bytes),
      most_unused_(options.max_unused_bytes),
      prefault_(options.prefault),
      huge_pages_(options.huge_pages) {
  check_classes(options.size_classes);
  for (const SizeClass& limits : options.size_classes) {
    Class& added = classes_.emplace_back();
    added.limits = limits;
    added.counted.size = limits.size;
    added.block_size = limits.size < page ? fit(limits.size).block_size : round_up(limits.size, page);
    if (limits.minimum == 0) continue;
    const std::size_t size = added.block_size * limits.minimum;
    if (size > limit_ - statistics_.bytes_total) {
      throw make_error(Errc::invalid_argument, "the minimums of size_classes need more than max_pool_bytes, {}",
                       limit_);
    }
    shelve(make_slab(size, added.block_size, added.reserve)).reserved = true;
  }
}

std::uint8_t Pool::class_of(std::size_t size) const noexcept {
  std::uint8_t index = 0;
  for (const Class& candidate : classes_) {
    if (size <= candidate.limits.size) return size > candidate.limits.size / 16 ? index : no_class;
    ++index;
  }
  return no_class;
}

Buffer Pool::allocate(std::size_t size, std::size_t alignment, std::shared_ptr<DomainState> owner,
                      Purpose purpose) {
  if (!std::has_single_bit(alignment) || alignment > largest_alignment) {
    throw make_error(Errc::invalid_argument, "an alignment is a power of two up to 2 MiB, not {}", alignment);
  }
  if (size == 0) return {};
  if (size > largest_request) throw make_error(Errc::out_of_memory, "cannot allocate {} bytes", size);
  // Slabs are aligned to pages, and blocks to their own size or a page.
  const std::size_t needed = alignment > page ? size + alignment - page : std::max(size, alignment);
  const auto [index, block_size] = fit(needed);
  const std::uint8_t size_class = purpose == Purpose::data ? class_of(size) : no_class;

  std::list<Slab> freed;
  std::unique_lock lock(mutex_);
  recheck_aside();
  check_maximum(size_class);
  Shelf* shelf = &shelves_[index];
  if (size_class != no_class) {
    Class& sized = classes_[size_class];
    if (!sized.reserve.free.empty() && needed <= sized.block_size) shelf = &sized.reserve;
  }
  const bool hit = !shelf->free.empty();
  if (!hit) {
    grow(*shelf, block_size, lock, freed);
    check_maximum(size_class);  // Others may have allocated meanwhile.
  }
  Block& block = take(*shelf, size_class, hit);
  block.references.store(1, std::memory_order_relaxed);
  block.domain = std::move(owner);
  std::byte* data = pointer_to(round_up(address_of(block.slab->data_of(block)), alignment));
  set_poisoned(data, size, false);
  return Internals::buffer(&block, data, size);
}

void Pool::check_maximum(std::uint8_t size_class) const {
  if (size_class == no_class) return;
  const Class& sized = classes_[size_class];
  if (sized.limits.maximum == 0 || sized.counted.in_use < sized.limits.maximum) return;
  throw make_error(Errc::limit_reached,
                   "the pool's size class of {} bytes has its maximum of {} buffers in use; release some or raise "
                   "that in size_classes",
                   sized.limits.size, sized.limits.maximum);
}

Block& Pool::take(Shelf& shelf, std::uint8_t size_class, bool hit) noexcept {
  Block& block = shelf.free.back();
  block.unlink();
  Slab& slab = *block.slab;
  if (slab.in_use++ == 0 && !slab.reserved) {
    slab.unlink();
    unused_bytes_ -= slab.size();
  }
  slab.classes[slab.index_of(block)] = size_class;
  ++statistics_.allocations;
  ++(hit ? statistics_.hits : statistics_.misses);
  statistics_.bytes_in_use += slab.block_size;
  statistics_.peak_bytes_in_use = std::max(statistics_.peak_bytes_in_use, statistics_.bytes_in_use);
  if (size_class != no_class) {
    SizeClassStatistics& counted = classes_[size_class].counted;
    ++(hit ? counted.hits : counted.misses);
    counted.peak_in_use = std::max(counted.peak_in_use, ++counted.in_use);
  }
  return block;
}

std::list<Slab> Pool::make_slab(std::size_t size, std::size_t block_size, Shelf& shelf) const {
  std::list<Slab> made;
  Slab& slab = made.emplace_back(
      rdma::MemoryRegion(soft_.protection, size, Access::local_write | device::internal_key), block_size, shelf);
  slab.place = made.begin();
  slab.huge = huge_pages_ && size % huge_page == 0 && make_huge(slab.extent.bytes());
  if (prefault_) prefault(slab.extent.bytes());
  set_poisoned(slab.extent.bytes().data(), size, true);
  return made;
}

Slab& Pool::shelve(std::list<Slab> made) noexcept {
  Slab& slab = made.front();
  slabs_.splice(slabs_.end(), made);
  for (Block& block : slab.blocks) slab.shelf.free.push_back(block);
  slab.shelf.bytes += slab.size();
  if (slab.huge) statistics_.bytes_in_huge_pages += slab.size();
  statistics_.bytes_total += slab.size();
  statistics_.peak_bytes_total = std::max(statistics_.peak_bytes_total, statistics_.bytes_total);
  log::write(log::Area::memory, log::Level::debug, "the pool grows by {} bytes, for blocks of {}", slab.size(),
             slab.block_size);
  return slab;
}

void Pool::grow(Shelf& shelf, std::size_t block_size, std::unique_lock<std::mutex>& lock, std::list<Slab>& freed) {
  const auto room = [&] { return limit_ - statistics_.bytes_total - growing_bytes_; };
  std::size_t size = block_size * blocks_per_slab(block_size, shelf.bytes);
  if (huge_pages_ && block_size >= page) size = round_up(size, huge_page);
  if (size > room()) evict(0, freed);
  if (size > room()) size = room() / block_size * block_size;
  if (size == 0) {
    throw make_error(
        Errc::limit_reached,
        "the pool is full: it has {} bytes, {} more are needed, and max_pool_bytes is {}; release buffers "
        "or raise that",
        statistics_.bytes_total + growing_bytes_, block_size, limit_);
  }
  growing_bytes_ += size;
  const auto relock = [&] {
    lock.lock();
    growing_bytes_ -= size;
  };
  lock.unlock();
  freed.clear();
  std::list<Slab> made;
  try {
    made = make_slab(size, block_size, shelf);
  } catch (...) {
    relock();
    throw;
  }
  relock();
  unused_.push_back(shelve(std::move(made)));
  unused_bytes_ += size;
}

void Pool::make_free(Block& block) noexcept {
  Slab& slab = *block.slab;
  set_poisoned(slab.data_of(block), slab.block_size, true);
  slab.shelf.free.push_back(block);
  ++statistics_.frees;
  statistics_.bytes_in_use -= slab.block_size;
  if (const std::uint8_t counted = slab.classes[slab.index_of(block)]; counted != no_class) {
    --classes_[counted].counted.in_use;
  }
  if (--slab.in_use > 0 || slab.reserved) return;
  unused_.push_back(slab);
  unused_bytes_ += slab.size();
}

void Pool::recheck_aside() noexcept {
  aside_.for_each([&](Block& block) {
    while (block.unfinished && block.unfinished->idle()) block.unfinished = std::move(block.unfinished->next);
    if (!block.unfinished) make_free(block);
  });
}

void Pool::evict(std::uint64_t keep, std::list<Slab>& freed) noexcept {
  while (unused_bytes_ > keep) {
    Slab& slab = unused_.pop_front();
    for (Block& block : slab.blocks) block.unlink();
    unused_bytes_ -= slab.size();
    slab.shelf.bytes -= slab.size();
    statistics_.bytes_total -= slab.size();
    if (slab.huge) statistics_.bytes_in_huge_pages -= slab.size();
    freed.splice(freed.end(), slabs_, slab.place);
  }
}

void Pool::take_back(Block& block) noexcept {
  local_keys.forget(block);
  std::list<Slab> freed;
  const std::lock_guard lock(mutex_);
  block.unfinished ? aside_.push_back(block) : make_free(block);
  evict(most_unused_, freed);
}

void Pool::keep_aside(Block& block, std::unique_ptr<GrantKeys> keys) noexcept {
  log::write(log::Area::memory, log::Level::warn, "a peer is still inside revoked memory; the pool keeps it aside");
  const std::lock_guard lock(mutex_);
  keys->next = std::move(block.unfinished);
  block.unfinished = std::move(keys);
}

std::uint64_t Pool::trim() noexcept {
  std::list<Slab> freed;
  const std::lock_guard lock(mutex_);
  recheck_aside();
  const std::uint64_t bytes = unused_bytes_;
  evict(0, freed);
  return bytes;
}

PoolStatistics Pool::statistics() {
  const std::lock_guard lock(mutex_);
  recheck_aside();
  PoolStatistics all = statistics_;
  for (const Class& sized : classes_) all.size_classes.push_back(sized.counted);
  return all;
}

}  // namespace yonder::detail
