#include "connection/memory/pool.hpp"

#include <bit>

#include "base/bytes.hpp"
#include "base/errors.hpp"
#include "base/log.hpp"
#include "base/sanitizer.hpp"

namespace yonder::detail {
namespace {

constexpr std::size_t smallest_block = 64;
constexpr std::size_t page = 4096;
constexpr std::size_t largest_alignment = 2 << 20;
constexpr std::size_t largest_request = std::size_t{1} << 48;
/// Slabs that are not in use are kept up to this many bytes.
constexpr std::uint64_t most_unused = 256 << 20;

struct Fit {
  std::size_t size_class;
  std::size_t block_size;
};

/// Powers of two up to 128 KiB, then four steps to each doubling.
Fit fit(std::size_t size) noexcept {
  const std::size_t above = std::bit_ceil(std::max(size, smallest_block));
  const std::size_t step = above <= (128 << 10) ? above : above / 8;
  const std::size_t block_size = round_up(size, step);
  return {static_cast<std::size_t>(std::countr_zero(above)) * 4 - 24 + (above - block_size) / step, block_size};
}

/// Slabs start small, since a NIC pins all of one, and grow with their class, so that they stay few.
std::size_t blocks_per_slab(std::size_t block_size, std::size_t class_bytes) noexcept {
  if (block_size > (128 << 10)) return 1;
  const std::size_t least = std::clamp<std::size_t>(block_size * 16, page * 4, 128 << 10);
  return std::clamp<std::size_t>(std::bit_floor(class_bytes / 8), least, 64 << 20) / block_size;
}

}  // namespace

Slab::Slab(rdma::MemoryRegion region, std::size_t size_of_block, std::size_t class_index)
    : extent(std::move(region)),
      block_size(size_of_block),
      size_class(class_index),
      blocks(extent.bytes().size() / block_size) {
  for (Block& block : blocks) {
    block.extent = &extent;
    block.slab = this;
  }
  set_poisoned(extent.bytes().data(), extent.bytes().size(), true);
}

Slab::~Slab() { set_poisoned(extent.bytes().data(), extent.bytes().size(), false); }

Buffer Pool::allocate(std::size_t size, std::size_t alignment, std::shared_ptr<DomainState> owner) {
  if (!std::has_single_bit(alignment) || alignment > largest_alignment) {
    throw make_error(Errc::invalid_argument, "an alignment is a power of two up to 2 MiB, not {}", alignment);
  }
  if (size == 0) return {};
  if (size > largest_request) throw make_error(Errc::out_of_memory, "cannot allocate {} bytes", size);
  // Slabs are aligned to pages, and blocks to their own size or a page.
  const auto [size_class, block_size] = fit(alignment > page ? size + alignment - page : std::max(size, alignment));

  std::list<Slab> freed;
  const std::lock_guard lock(mutex_);
  recheck_aside();
  List<Block>& free = classes_[size_class].free;
  if (free.empty()) grow(size_class, block_size, freed);
  Block& block = free.back();
  block.unlink();
  Slab& slab = *block.slab;
  if (slab.in_use++ == 0) {
    slab.unlink();
    unused_bytes_ -= slab.extent.bytes().size();
  }
  statistics_.bytes_in_use += block_size;
  block.references.store(1, std::memory_order_relaxed);
  block.domain = std::move(owner);
  std::byte* data = pointer_to(round_up(address_of(slab.data_of(block)), alignment));
  set_poisoned(data, size, false);
  return Internals::buffer(&block, data, size);
}

void Pool::grow(std::size_t size_class, std::size_t block_size, std::list<Slab>& freed) {
  SizeClass& sized = classes_[size_class];
  std::size_t size = block_size * blocks_per_slab(block_size, sized.bytes);
  if (limit_ != 0 && statistics_.bytes_total + size > limit_) {
    evict(0, freed);
    size = std::min(size, (limit_ - statistics_.bytes_total) / block_size * block_size);
  }
  if (size == 0) {
    throw make_error(
        Errc::limit_reached,
        "the pool is full: it has {} bytes, {} more are needed, and max_pool_bytes is {}; release buffers "
        "or raise that",
        statistics_.bytes_total, block_size, limit_);
  }
  Slab& slab =
      slabs_.emplace_back(rdma::MemoryRegion(soft_.protection, size, Access::local_write), block_size, size_class);
  slab.place = std::prev(slabs_.end());
  for (Block& block : slab.blocks) sized.free.push_back(block);
  unused_.push_back(slab);
  unused_bytes_ += size;
  sized.bytes += size;
  statistics_.bytes_total += size;
  log::write(log::Area::memory, log::Level::debug, "the pool grows by {} bytes, for blocks of {}", size,
             block_size);
}

void Pool::make_free(Block& block) noexcept {
  Slab& slab = *block.slab;
  set_poisoned(slab.data_of(block), slab.block_size, true);
  classes_[slab.size_class].free.push_back(block);
  statistics_.bytes_in_use -= slab.block_size;
  if (--slab.in_use > 0) return;
  unused_.push_back(slab);
  unused_bytes_ += slab.extent.bytes().size();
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
    const std::size_t size = slab.extent.bytes().size();
    for (Block& block : slab.blocks) block.unlink();
    unused_bytes_ -= size;
    classes_[slab.size_class].bytes -= size;
    statistics_.bytes_total -= size;
    freed.splice(freed.end(), slabs_, slab.place);
  }
}

void Pool::take_back(Block& block) noexcept {
  std::list<Slab> freed;
  const std::lock_guard lock(mutex_);
  block.unfinished ? aside_.push_back(block) : make_free(block);
  evict(most_unused, freed);
}

void Pool::keep_aside(Block& block, std::unique_ptr<Opening> opening) noexcept {
  log::write(log::Area::memory, log::Level::warn, "a peer is still inside revoked memory; the pool keeps it aside");
  const std::lock_guard lock(mutex_);
  opening->next = std::move(block.unfinished);
  block.unfinished = std::move(opening);
}

bool Pool::trim() noexcept {
  std::list<Slab> freed;
  const std::lock_guard lock(mutex_);
  evict(0, freed);
  return !freed.empty();
}

PoolStatistics Pool::statistics() noexcept {
  const std::lock_guard lock(mutex_);
  recheck_aside();
  return statistics_;
}

}  // namespace yonder::detail
