#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace yonder::cli {

inline void append_big_endian(std::vector<std::byte>& bytes, std::uint64_t value, std::size_t width) {
  while (width-- > 0) bytes.push_back(static_cast<std::byte>(value >> (8 * width)));
}

/// Removes `width` bytes, which the caller has checked are there.
inline std::uint64_t take_big_endian(std::span<const std::byte>& bytes, std::size_t width) {
  std::uint64_t value = 0;
  for (const std::byte part : bytes.first(width)) value = value << 8 | std::to_integer<std::uint64_t>(part);
  bytes = bytes.subspan(width);
  return value;
}

}  // namespace yonder::cli
