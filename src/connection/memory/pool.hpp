#pragma once

#include <list>
#include <mutex>

#include "connection/memory/block.hpp"

namespace yonder::detail {

/// Equal blocks, cut from one registration.
struct Slab : Hook<> {
  Slab(rdma::MemoryRegion region, std::size_t size_of_block, std::size_t class_index);
  ~Slab();

  [[nodiscard]] std::byte* data_of(const Block& block) const noexcept {
    return extent.bytes().data() + static_cast<std::size_t>(&block - blocks.data()) * block_size;
  }

  Extent extent;
  std::size_t block_size;
  std::size_t size_class;
  std::size_t in_use = 0;
  std::vector<Block> blocks;
  std::list<Slab>::iterator place;
};

/// A domain's registered memory, in size classes. The latest block to be freed is reused first, while it is in the
/// cache. Thread-safe.
class Pool {
 public:
  Pool(const DeviceUse& soft, std::uint64_t limit) noexcept : soft_(soft), limit_(limit) {}

  Buffer allocate(std::size_t size, std::size_t alignment, std::shared_ptr<DomainState> owner);
  void take_back(Block& block) noexcept;
  /// The block is not handed out again until `opening` is idle.
  void keep_aside(Block& block, std::unique_ptr<Opening> opening) noexcept;
  /// Frees every slab that is not in use, and returns whether there was any.
  bool trim() noexcept;
  PoolStatistics statistics() noexcept;

 private:
  struct SizeClass {
    List<Block> free;
    std::size_t bytes = 0;
  };

  // All of these run under the lock. Slabs that they move to `freed` are destroyed after it.
  void grow(std::size_t size_class, std::size_t block_size, std::list<Slab>& freed);
  void make_free(Block& block) noexcept;
  void recheck_aside() noexcept;
  void evict(std::uint64_t keep, std::list<Slab>& freed) noexcept;

  const DeviceUse& soft_;
  const std::uint64_t limit_;
  std::mutex mutex_;
  std::array<SizeClass, 192> classes_;
  List<Block> aside_;
  List<Slab> unused_;  ///< Oldest first.
  std::uint64_t unused_bytes_ = 0;
  PoolStatistics statistics_;
  std::list<Slab> slabs_;
};

}  // namespace yonder::detail
