#include "group/reducer.hpp"

#include <algorithm>

namespace yonder::group {

void Reducer::pass(std::byte* out, const std::byte* incoming, const std::byte* own, std::size_t count, bool second,
                   bool last) const noexcept {
  if (!widens()) {
    combine(out, incoming, own, count);
    if (last) finish(out, out, count);
    return;
  }
  // In blocks that stay in the first-level cache.
  constexpr std::size_t block = 1024;
  alignas(64) std::array<std::byte, block * sizeof(float)> left;
  alignas(64) std::array<std::byte, block * sizeof(float)> right;
  for (std::size_t at = 0; at < count; at += block) {
    const std::size_t size = std::min(block, count - at);
    if (second) start(left.data(), incoming + at * element_, size);
    start(right.data(), own + at * element_, size);
    combine(last ? right.data() : out + at * partial(), second ? left.data() : incoming + at * partial(),
            right.data(), size);
    if (last) finish(out + at * element_, right.data(), size);
  }
}

}  // namespace yonder::group
