#pragma once

#include <array>

#include "base/bytes.hpp"
#include "connection/memory/block.hpp"

namespace yonder::detail {

/// Lets a running context count its operations' references to a block without atomics, which would cost as much as
/// the rest of a shm operation. One real reference stands for all that are counted here. References are
/// interchangeable, so one may be taken in one way and dropped in the other. Only blocks of the context's own
/// domain are leased.
class Leases {
 public:
  /// Those of the context that runs on this thread.
  static inline thread_local Leases* current = nullptr;

  /// The block is of the context's domain.
  void retain(Block& block) noexcept {
    if (!retain_if_leased(block)) begin_lease(block);
  }
  bool retain_if_leased(const Block& block) noexcept {
    Lease& lease = lease_of(block);
    if (lease.block != &block) [[unlikely]]
      return false;
    ++lease.count;
    return true;
  }

  /// False, and no change, if `release` would have more to do than to count.
  bool release_if_kept(const Block& block) noexcept {
    Lease& lease = lease_of(block);
    if (lease.block != &block || lease.count == 0 || !open_ ||
        block.references.load(std::memory_order_relaxed) == 1) [[unlikely]] {
      return false;
    }
    --lease.count;
    return true;
  }
  void release(Block& block) noexcept {
    Lease& lease = lease_of(block);
    if (lease.block != &block || lease.count == 0) [[unlikely]] {
      release_unleased(block);
    } else if (--lease.count == 0 && (!open_ || block.references.load(std::memory_order_relaxed) == 1))
        [[unlikely]] {
      drop(lease);
    }
  }

  /// Only one reference to the block is left. Unless that is ours, the block may be gone already.
  void drop_if_unused(const Block* block) noexcept {
    Lease& lease = leases_[place_of(block)];
    if (lease.block == block && lease.count == 0) drop(lease);
  }

  void drop_unused() noexcept {
    if (!std::exchange(any_, false)) return;
    for (Lease& lease : leases_) {
      if (lease.block != nullptr && lease.count == 0) drop(lease);
      any_ = any_ || lease.count > 0;
    }
  }

  /// Unused leases are kept only while open, since the context then comes by to drop them.
  void set_open(bool open) noexcept {
    open_ = open;
    if (!open) drop_unused();
  }

 private:
  struct Lease {
    Block* block = nullptr;
    std::uint32_t count = 0;
  };

  static std::size_t place_of(const Block* block) noexcept {
    return static_cast<std::uint32_t>(address_of(block)) * 0x9e37'79b1U >> 28;
  }
  Lease& lease_of(const Block& block) noexcept { return leases_[place_of(&block)]; }
  [[gnu::noinline]] void begin_lease(Block& block) noexcept {
    Lease& lease = lease_of(block);
    block.retain();
    if (lease.count > 0 || !open_) return;
    drop(lease);
    lease = {&block, 1};
    any_ = true;
  }
  [[gnu::noinline]] void release_unleased(Block& block) noexcept {
    if (block.release() == 1) drop_if_unused(&block);
  }
  [[gnu::noinline]] static void drop(Lease& lease) noexcept {
    if (lease.block != nullptr) std::exchange(lease.block, nullptr)->release();
  }

  bool open_ = false;
  bool any_ = false;
  std::array<Lease, 16> leases_;
};

}  // namespace yonder::detail
