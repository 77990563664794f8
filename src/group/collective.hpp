#pragma once

#include <vector>

#include "group/wire.hpp"

namespace yonder::group {

/// One side of a collective: an array, or one for each rank.
template <class Byte>
struct Blocks {
  std::span<Byte> whole{};
  std::vector<std::span<Byte>> each{};  ///< If it is empty, they are even parts of `whole`.

  [[nodiscard]] std::span<Byte> of(Rank rank, Rank ranks, std::size_t element) const noexcept {
    if (!each.empty()) return each[rank];
    const std::size_t count = whole.size() / element;
    const auto start = [&](std::size_t part) {
      return (count / ranks * part + std::min(part, count % ranks)) * element;
    };
    return whole.subspan(start(rank), start(rank + 1) - start(rank));
  }
};

/// A call whose arguments have been checked.
struct Collective {
  Call call;
  Blocks<const std::byte> input{};
  Blocks<std::byte> output{};
  /// The output would overwrite input that is still needed, so the input has to be copied first.
  bool overlaps = false;
};

}  // namespace yonder::group
