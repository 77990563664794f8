#pragma once

#include <algorithm>
#include <array>
#include <list>
#include <new>
#include <utility>

#include "base/bytes.hpp"

namespace yonder {

/// A queue of bytes, which takes memory for those that it holds, and keeps a little for reuse.
class ByteQueue {
 public:
  [[nodiscard]] std::uint64_t size() const noexcept { return tail_ - head_; }

  /// Where the next bytes go, or nothing if there is no memory. They count once `commit` follows.
  std::span<std::byte> space() noexcept {
    if (tail_ == blocks_.size() * block_size) {
      if (!stock()) return {};
      blocks_.splice(blocks_.end(), spare_, spare_.begin());
    }
    return std::span(blocks_.back().bytes).subspan(tail_ % block_size);
  }
  /// Makes sure of a spare block, unless there is no memory.
  bool stock() noexcept {
    try {
      if (spare_.empty()) spare_.emplace_back();
      return true;
    } catch (const std::bad_alloc&) {
      return false;
    }
  }
  void commit(std::size_t size) noexcept { tail_ += size; }

  /// Moves as many of the oldest bytes as fit, and gives their number.
  std::size_t take(std::span<std::byte> into) noexcept {
    const std::size_t total = std::min<std::uint64_t>(into.size(), size());
    for (std::size_t done = 0, part = 0; done < total; done += part) {
      part = std::min(total - done, block_size - head_);
      std::memcpy(&into[done], &blocks_.front().bytes[head_], part);
      if ((head_ += part) < block_size && head_ < tail_) continue;
      spare_.splice(spare_.begin(), blocks_, blocks_.begin());
      if (spare_.size() > most_spare) spare_.pop_back();
      tail_ -= std::exchange(head_, 0);
    }
    return total;
  }

 private:
  static constexpr std::size_t block_size = 64 << 10;
  static constexpr std::size_t most_spare = 8;

  struct Block {
    Block() noexcept {}  // NOLINT(modernize-use-equals-default): that would have emplace_back zero the bytes
    std::array<std::byte, block_size> bytes;
  };

  std::list<Block> blocks_;
  std::list<Block> spare_;
  std::size_t head_ = 0;  ///< Both count from the start of the first block.
  std::size_t tail_ = 0;
};

}  // namespace yonder
