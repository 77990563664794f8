#pragma once

#include <deque>
#include <list>
#include <mutex>

#include "connection/memory/local_keys.hpp"

namespace yonder::detail {

/// The slabs of one block size.
struct Shelf {
  List<Block> free;
  std::size_t bytes = 0;
};

/// Equal blocks, cut from one registration.
struct Slab : Hook<> {
  Slab(rdma::MemoryRegion region, std::size_t size_of_block, Shelf& home);
  ~Slab();

  [[nodiscard]] std::size_t index_of(const Block& block) const noexcept {
    return static_cast<std::size_t>(&block - blocks.data());
  }
  [[nodiscard]] std::byte* data_of(const Block& block) const noexcept {
    return extent.bytes().data() + index_of(block) * block_size;
  }
  [[nodiscard]] std::size_t size() const noexcept { return extent.bytes().size(); }

  Extent extent;
  std::size_t block_size;
  Shelf& shelf;
  std::size_t in_use = 0;
  bool reserved = false;  ///< It is a class's minimum, and stays.
  bool huge = false;
  std::vector<Block> blocks;
  std::vector<std::uint8_t> classes;  ///< For each block in use, the class that counts it.
  std::list<Slab>::iterator place;
};

/// A domain's registered memory. The user's few size classes count and limit buffers and keep a reserve, while
/// other blocks come in many more sizes, so that little is wasted or pinned. The latest block to be freed is reused
/// first, while it is in the cache. Thread-safe.
class Pool {
 public:
  /// A connection's queues last as long as it does, so they stay outside the classes.
  enum class Purpose : std::uint8_t { data, queue };

  /// Throws `invalid_argument`, or what making the reserves throws.
  Pool(const DeviceUse& soft, const DomainOptions& options);

  Buffer allocate(std::size_t size, std::size_t alignment, std::shared_ptr<DomainState> owner,
                  Purpose purpose = Purpose::data);
  void take_back(Block& block) noexcept;
  /// The block is not handed out again until `keys` is idle.
  void keep_aside(Block& block, std::unique_ptr<GrantKeys> keys) noexcept;
  /// Frees every slab that is neither in use nor a reserve, and returns their bytes.
  std::uint64_t trim() noexcept;
  PoolStatistics statistics();

  LocalKeys local_keys;

 private:
  static constexpr std::uint8_t no_class = 0xff;

  struct Class {
    SizeClass limits;
    std::size_t block_size = 0;  ///< Of its reserve.
    Shelf reserve;
    SizeClassStatistics counted;
  };

  [[nodiscard]] std::uint8_t class_of(std::size_t size) const noexcept;
  /// Not under the lock, since prefaulting is slow.
  [[nodiscard]] std::list<Slab> make_slab(std::size_t size, std::size_t block_size, Shelf& shelf) const;

  // All of these run under the lock. Slabs that they move to `freed` are destroyed after it.
  void grow(Shelf& shelf, std::size_t block_size, std::unique_lock<std::mutex>& lock, std::list<Slab>& freed);
  Slab& shelve(std::list<Slab> made) noexcept;
  void check_maximum(std::uint8_t size_class) const;
  Block& take(Shelf& shelf, std::uint8_t size_class, bool hit) noexcept;
  void make_free(Block& block) noexcept;
  void recheck_aside() noexcept;
  void evict(std::uint64_t keep, std::list<Slab>& freed) noexcept;

  const DeviceUse& soft_;
  const std::uint64_t limit_;
  const std::uint64_t most_unused_;
  const bool prefault_;
  const bool huge_pages_;
  std::mutex mutex_;
  std::deque<Class> classes_;
  std::array<Shelf, 192> shelves_;
  List<Block> aside_;
  List<Slab> unused_;  ///< Oldest first.
  std::uint64_t unused_bytes_ = 0;
  std::uint64_t growing_bytes_ = 0;  ///< Of slabs that are being made.
  PoolStatistics statistics_;
  std::list<Slab> slabs_;
};

}  // namespace yonder::detail
