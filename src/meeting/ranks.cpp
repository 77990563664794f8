#include "meeting/ranks.hpp"

#include <fmt/core.h>

namespace yonder::meeting {

std::string name_ranks(const std::vector<Rank>& sorted) {
  std::string text = sorted.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0, last = 0; first < sorted.size(); first = ++last) {
    while (last + 1 < sorted.size() && sorted[last + 1] == sorted[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ", ", sorted[first]);
    if (last != first) text += fmt::format("-{}", sorted[last]);
  }
  return text;
}

std::string name_time(std::chrono::milliseconds time) {
  return time.count() % 1000 == 0 ? fmt::format("{} s", time.count() / 1000) : fmt::format("{} ms", time.count());
}

}  // namespace yonder::meeting
