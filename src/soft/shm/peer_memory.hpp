#pragma once

#include <array>
#include <memory>

#include "soft/memory/key_table.hpp"
#include "soft/shm/file_exchange.hpp"
#include "soft/shm/mapping_cache.hpp"

namespace yonder::soft::shm {

/// The peer's keys, arena and adopted files, mapped here. Whatever the table says, pointers stay inside those
/// mappings. A pointer is good until the next `look_up` or `drop_freed`.
class PeerMemory {
 public:
  /// `files` outlives this.
  PeerMemory(const Descriptor& keys, Descriptor arena, FileExchange& files,
             MappingCache& cache = MappingCache::get());

  /// Makes `view()` that of `key`, unless the key is not live.
  bool look_up(std::uint32_t key) noexcept { return (view_.is(key) && !awaits_file_) || load(key); }
  [[nodiscard]] const KeyView& view() const noexcept { return view_; }

  /// Whether the key's memory is mapped here. If not, only the peer can reach it.
  [[nodiscard]] bool reachable() const noexcept { return start_ != nullptr; }
  /// For an address that the view has checked.
  [[nodiscard]] std::byte* at(std::uint64_t address) const noexcept { return start_ + (address - view_.address); }
  /// As `at`, but it stays good. Null if the memory is not reachable.
  [[nodiscard]] std::shared_ptr<const std::byte> keep(std::uint64_t address) const noexcept;

  /// For the queue pair that the peer's windows name.
  void set_user(std::uint64_t queue_pair) noexcept { user_ = queue_pair; }
  struct Window {
    std::byte* start;
    std::uint64_t address;
    std::uint64_t length;

    /// Null unless these bytes, at least one, are inside it.
    [[nodiscard, gnu::always_inline]] std::byte* find(std::uint64_t at, std::uint64_t size) const noexcept {
      return within(at - address, size, length) ? start + (at - address) : nullptr;
    }
  };
  /// The memory, which is empty unless the view is that of `key` and allows this. Whether the key is still live is
  /// not checked.
  [[nodiscard, gnu::always_inline]] Window open(std::uint32_t key, Access wanted) const noexcept {
    if (static_cast<std::uint32_t>(view_.guard.stamp) != key || !allows(direct_rights_, wanted)) [[unlikely]]
      return {};
    return {start_, view_.address, view_.length};
  }

  /// Unmaps what the peer has freed. A change of key does this by itself; an idle connection has to call it.
  void drop_freed() noexcept {
    if (files_->has_reply()) [[unlikely]]
      take_file();
    if (keys_->segments_freed.load(std::memory_order_relaxed) != swept_at_) [[unlikely]]
      sweep();
  }

 private:
  /// A segment that was used lately. Changing between these takes no lock.
  struct Held {
    std::uint32_t key = 0;
    std::shared_ptr<const Mapping> mapping;
  };

  [[gnu::noinline]] bool load(std::uint32_t key) noexcept;
  /// Null if it is an adopted file that has to come first.
  const Mapping* map_segment(std::uint32_t key);
  void take_file() noexcept;
  void sweep() noexcept;

  KeyView view_;
  std::byte* start_ = nullptr;
  Access direct_rights_ = Access::none;
  bool awaits_file_ = false;  ///< The view is of an adopted file that has not come yet.
  std::uint64_t user_ = 0;
  FileExchange* files_;
  MappingCache* cache_;
  std::shared_ptr<MappingCache::Domain> domain_;
  const KeyTable* keys_;
  std::uint64_t swept_at_ = 0;
  std::array<Held, 4> held_;
  std::size_t next_held_ = 0;
};

}  // namespace yonder::soft::shm
