#pragma once

#include <unordered_map>

#include "soft/key_table.hpp"
#include "soft/shared_memory.hpp"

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

 private:
  [[gnu::noinline]] bool load(std::uint32_t key) noexcept;
  std::span<std::byte> map_segment();

  KeyView view_;
  std::byte* start_ = nullptr;
  Mapping keys_;
  Descriptor arena_;
  std::unordered_map<std::uint64_t, Mapping> segments_;
  std::uint64_t mapped_bytes_ = 0;
};

}  // namespace yonder::soft::shm
