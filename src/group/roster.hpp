#pragma once

#include <string>
#include <vector>

#include "group/types.hpp"

namespace yonder::group {

struct Member {
  std::string address;
  std::uint64_t token = 0;
  std::int64_t host = 0;  ///< The same for ranks that can share memory.
  std::string label;      ///< Like "process 4242 on node7".
};

/// The ranks of a group, and their order in its algorithms. Those of a host are side by side there, so a ring
/// crosses the network once for each host, and the first rounds of recursive doubling stay inside the hosts.
class Roster {
 public:
  Roster(std::vector<Member> members, Rank own);

  [[nodiscard]] Rank rank() const noexcept { return rank_; }
  [[nodiscard]] Rank size() const noexcept { return static_cast<Rank>(members_.size()); }
  [[nodiscard]] const Member& operator[](Rank rank) const noexcept { return members_[rank]; }
  /// Like "rank 2 (process 4242 on node7)".
  [[nodiscard]] std::string name(Rank rank) const;
  [[nodiscard]] bool on_one_host() const noexcept { return on_one_host_; }

  [[nodiscard]] Rank position_of(Rank rank) const noexcept { return positions_[rank]; }
  [[nodiscard]] Rank at(Rank position) const noexcept { return order_[position]; }
  /// The rank that is this many places before this one in the ring.
  [[nodiscard]] Rank before(Rank places) const noexcept {
    return at((position_of(rank_) + size() - places % size()) % size());
  }
  [[nodiscard]] Rank next() const noexcept { return before(size() - 1); }

 private:
  std::vector<Member> members_;
  Rank rank_;
  std::vector<Rank> order_;
  std::vector<Rank> positions_;
  bool on_one_host_;
};

std::uint64_t random_token();

}  // namespace yonder::group
