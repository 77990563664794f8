#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace yonder::verbs {

/// The keys of the latest grants. Devices reuse a freed key soon, often with only 8 bits changed, so new grants
/// pass over these. It is a ring whose entries are chained by their hash.
class RecentKeys {
 public:
  static constexpr std::uint64_t capacity = 1024;

  [[nodiscard]] bool has(std::uint32_t key) const noexcept {
    for (std::uint64_t at = latest_[hash(key)]; count_ - at < capacity; at = ring_[at % capacity].earlier) {
      if (ring_[at % capacity].key == key) return true;
    }
    return false;
  }

  void add(std::uint32_t key) noexcept {
    ++count_;
    ring_[count_ % capacity] = {key, latest_[hash(key)]};
    latest_[hash(key)] = count_;
  }

 private:
  struct Entry {
    std::uint32_t key;
    std::uint64_t earlier;  ///< The number of the one before it with the same hash.
  };

  static std::size_t hash(std::uint32_t key) noexcept { return key * 0x9e37'79b1U >> 23; }

  std::uint64_t count_ = capacity;  ///< The latest entry's number. It starts where 0 is too old to count.
  std::array<std::uint64_t, 512> latest_{};
  std::array<Entry, capacity> ring_{};
};

}  // namespace yonder::verbs
