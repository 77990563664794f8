// Copies to and from memory that its owner may be watching.
#pragma once

#include <atomic>
#include <cstring>

#include "base/bytes.hpp"
#include "base/fence.hpp"

namespace yonder::soft {

inline std::atomic_ref<std::uint64_t> word_at(std::byte* memory) noexcept {
  return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(memory));
}

/// Stores the last byte last, with release ordering, and an aligned last word in one piece.
[[gnu::always_inline]] inline void place_bytes(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  if (size >= 8 && address_of(to + size) % 8 == 0) [[likely]] {
    if (size > 8) std::memmove(to, from, size - 8);
    std::uint64_t last = 0;
    std::memcpy(&last, from + size - 8, 8);
    word_at(to + size - 8).store(last, std::memory_order_release);
  } else if (size > 0) {
    std::memmove(to, from, size - 1);
    std::atomic_ref(to[size - 1]).store(from[size - 1], std::memory_order_release);
  }
}

/// Loads a single aligned word in one piece.
[[gnu::always_inline]] inline void fetch_bytes(std::byte* to, std::byte* from, std::size_t size) noexcept {
  if (size == 8 && address_of(from) % 8 == 0) {
    const std::uint64_t word = word_at(from).load(std::memory_order_acquire);
    std::memcpy(to, &word, 8);
  } else {
    copy_bytes(to, from, size);
  }
}

/// Adds `operand`, or swaps it in if the word equals `compare`. Returns the earlier value.
inline std::uint64_t apply_atomic(std::byte* word, bool add, std::uint64_t operand,
                                  std::uint64_t compare) noexcept {
  if (add) return word_at(word).fetch_add(operand);
  word_at(word).compare_exchange_strong(compare, operand);
  return compare;
}

}  // namespace yonder::soft
