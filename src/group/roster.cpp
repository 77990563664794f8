#include "group/roster.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace yonder::group {

Roster::Roster(std::vector<Member> members, Rank own)
    : members_(std::move(members)), rank_(own), order_(members_.size()), positions_(members_.size()) {
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::sort(order_, {}, [&](Rank rank) { return std::pair(members_[rank].host, rank); });
  for (Rank position = 0; position < size(); ++position) positions_[order_[position]] = position;
  on_one_host_ = members_[order_.front()].host == members_[order_.back()].host;
}

std::string Roster::name(Rank rank) const { return fmt::format("rank {} ({})", rank, members_[rank].label); }

std::uint64_t random_token() {
  std::random_device device;
  return std::uint64_t{device()} << 32 | device() | 1;
}

}  // namespace yonder::group
