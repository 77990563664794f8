#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <vector>

#include "soft/memory/key_table.hpp"
#include "soft/memory/shared_memory.hpp"

namespace yonder::soft::shm {

/// The segments of peers' arenas, and their adopted files, that this process has mapped. Connections to the same
/// protection domain share them. A mapping lasts until its segment is freed, it is evicted, or the last such
/// connection ends, and after that only while a caller holds it. Thread-safe.
class MappingCache {
 public:
  struct Limits {
    std::size_t mappings = 16'384;                 ///< A quarter of the kernel's default vm.max_map_count.
    std::uint64_t bytes = std::uint64_t{1} << 44;  ///< Or half of `ulimit -v`, if that is less.
  };

  /// A peer's protection domain.
  class Domain;

  /// The process's own.
  static MappingCache& get();

  MappingCache() = default;
  explicit MappingCache(const Limits& limits) noexcept : limits_(limits) {}

  /// Takes the two files of a peer's hello. Throws `protocol` if they are not what they should be.
  std::shared_ptr<Domain> attach(const Descriptor& keys, Descriptor arena);
  static const KeyTable& keys_of(const Domain& domain) noexcept;

  /// The segment around `fields`, whose own key is `segment_key`. It exceeds the limits only if every other mapping
  /// is held by a caller.
  std::shared_ptr<const Mapping> map(Domain& domain, const KeyFields& fields, std::uint32_t segment_key);
  /// An adopted file's mapping, or null if the file has to be asked for.
  std::shared_ptr<const Mapping> find_file(Domain& domain, std::uint32_t segment_key);
  /// Maps the file. Without one it keeps an empty mapping, so that the file is not asked for again and again.
  void add_file(Domain& domain, std::uint32_t segment_key, const FileRange& range);
  /// Forgets the segments that the peer has freed.
  void drop_freed(Domain& domain) noexcept;
  /// Whether callers should hold no more than they must.
  [[nodiscard]] bool over_limit() const noexcept { return over_limit_.load(std::memory_order_relaxed); }

 private:
  using FileIds = std::array<std::uint64_t, 4>;
  /// A segment's page and length, or an adopted file's key and 0.
  using Range = std::pair<std::uint32_t, std::uint64_t>;

  struct Entry {
    Domain* domain;
    Range range;
    std::uint32_t key;
    std::shared_ptr<const Mapping> mapping;
  };

  void detach(Domain& domain) noexcept;
  // These run under the lock.
  template <class Map>
  std::shared_ptr<const Mapping> insert(Entry entry, std::uint64_t size, Map map);
  void sweep(Domain& domain) noexcept;
  bool evict_one() noexcept;
  void remove(std::size_t index) noexcept;

  const Limits limits_{};
  std::mutex mutex_;
  std::map<FileIds, std::unique_ptr<Domain>> domains_;
  std::vector<Entry> entries_;
  std::uint64_t bytes_ = 0;
  std::minstd_rand random_;
  std::atomic<bool> over_limit_ = false;  ///< Relaxed: it is only a hint.
};

class MappingCache::Domain {
  friend MappingCache;

  FileIds ids_{};
  Mapping keys_;
  Descriptor arena_;
  std::size_t users_ = 0;
  std::uint64_t swept_at_ = 0;  ///< The table's `segments_freed` then.
  std::map<Range, std::size_t> indices_;
};

}  // namespace yonder::soft::shm
