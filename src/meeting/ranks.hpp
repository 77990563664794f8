#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace yonder::meeting {

using Rank = std::uint32_t;

inline constexpr Rank max_ranks = 4096;

struct Place {
  Rank rank = 0;
  Rank ranks = 0;
};

/// `rank 3`, or `ranks 1, 4-7`.
std::string name_ranks(const std::vector<Rank>& sorted);
/// `30 s`, or `250 ms`.
std::string name_time(std::chrono::milliseconds time);

}  // namespace yonder::meeting
