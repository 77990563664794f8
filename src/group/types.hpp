#pragma once

#include <array>
#include <span>
#include <string_view>

#include "base/bytes.hpp"
#include "meeting/ranks.hpp"
#include "yonder/group_data.hpp"

namespace yonder::group {

using meeting::Rank;
using Room = std::span<std::byte>;

struct TypeFacts {
  std::string_view name;
  std::uint8_t size;
  std::uint8_t alignment;
};

/// In the order of `DataType`.
inline constexpr auto types = std::to_array<TypeFacts>({{"bool", 1, 1},
                                                        {"int8", 1, 1},
                                                        {"int16", 2, 2},
                                                        {"int32", 4, 4},
                                                        {"int64", 8, 8},
                                                        {"uint8", 1, 1},
                                                        {"uint16", 2, 2},
                                                        {"uint32", 4, 4},
                                                        {"uint64", 8, 8},
                                                        {"float16", 2, 2},
                                                        {"bfloat16", 2, 2},
                                                        {"float32", 4, 4},
                                                        {"float64", 8, 8},
                                                        {"complex64", 8, 4},
                                                        {"complex128", 16, 8}});

/// In the order of `Reduction`.
inline constexpr auto reduction_names = std::to_array<std::string_view>(
    {"sum", "average", "product", "minimum", "maximum", "bit_and", "bit_or", "bit_xor"});

constexpr const TypeFacts& facts_of(DataType type) noexcept { return types[static_cast<std::size_t>(type)]; }
constexpr std::string_view name_of(Reduction reduction) noexcept {
  return reduction_names[static_cast<std::size_t>(reduction)];
}

/// Either may be empty, or both the same.
inline void copy(std::byte* to, Bytes from) noexcept {
  if (to != from.data()) copy_bytes(to, from.data(), from.size());
}

}  // namespace yonder::group
