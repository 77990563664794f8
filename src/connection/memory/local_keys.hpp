#pragma once

#include <unordered_map>

#include "connection/memory/block.hpp"

namespace yonder::detail {

/// The blocks of a domain that have been asked for a local key. These are not a device's keys, which cover whole
/// slabs and so would outlive an allocation. Thread-safe.
class LocalKeys {
 public:
  /// The block's key, which from now on covers `buffer` too.
  std::uint32_t key_of(const Buffer& buffer);
  /// Throws `local_access`.
  Buffer resolve(const LocalRange& range);
  /// The block's allocation or adoption has ended.
  void forget(const Block& block) noexcept {
    if (any_.load(std::memory_order_relaxed)) erase(block);
  }

 private:
  struct Covered {
    Block* block;
    std::uint64_t start;
    std::uint64_t end;
  };

  void erase(const Block& block) noexcept;

  /// Relaxed: whoever asked for a block's key held a reference, and dropping that orders this before `forget`.
  std::atomic<bool> any_ = false;
  std::mutex mutex_;
  std::unordered_map<const Block*, std::uint32_t> keys_;
  std::unordered_map<std::uint32_t, Covered> covered_;
};

}  // namespace yonder::detail
