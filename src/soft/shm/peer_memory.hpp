#pragma once

#include <unordered_map>

#include "soft/memory/key_table.hpp"
#include "soft/memory/shared_memory.hpp"

namespace yonder::soft::shm {

/// The peer's keys and arena, mapped here. Whatever the table says, pointers stay inside those mappings.
class PeerMemory {
 public:
  PeerMemory(const Descriptor& keys, Descriptor arena);

  /// Makes `view()` that of `key`, unless the key is not live.
  bool look_up(std::uint32_t key) noexcept { return view_.is(key) || load(key); }
  [[nodiscard]] const KeyView& view() const noexcept { return view_; }

  /// Whether the key's memory is mapped here. If not, only the peer can reach it.
  [[nodiscard]] bool reachable() const noexcept { return start_ != nullptr; }
  /// For an address that the view has checked.
  [[nodiscard]] std::byte* at(std::uint64_t address) const noexcept { return start_ + (address - view_.address); }

  /// For the queue pair that the peer's windows name.
  void set_user(std::uint64_t queue_pair) noexcept { user_ = queue_pair; }
  /// The memory, if the view is that of `key` and allows this. Whether the key is still live is not checked.
  [[nodiscard]] std::byte* open(std::uint32_t key, std::uint64_t address, std::size_t size,
                                Access wanted) const noexcept {
    const std::uint64_t offset = address - view_.address;
    const bool allowed = static_cast<std::uint32_t>(view_.guard.stamp) == key && allows(direct_rights_, wanted) &&
                         within(offset, size, view_.length);
    return allowed ? start_ + offset : nullptr;
  }

 private:
  [[gnu::noinline]] bool load(std::uint32_t key) noexcept;
  std::span<std::byte> map_segment();

  KeyView view_;
  std::byte* start_ = nullptr;
  Access direct_rights_ = Access::none;
  std::uint64_t user_ = 0;
  Mapping keys_;
  Descriptor arena_;
  std::unordered_map<std::uint64_t, Mapping> segments_;
  std::uint64_t mapped_bytes_ = 0;
};

}  // namespace yonder::soft::shm
