// Gives the ranks one instant to count from. Rank 0 reads each clock by ping-pong, and names that instant to each
// rank in the rank's own time.
#pragma once

#include "cli/cluster/meeting.hpp"

namespace yonder::cli::cluster {

/// How far a rank's clock is ahead of rank 0's.
struct ClockOffset {
  Time ahead{};
  Time error = Time::max();  ///< The truth is within this of `ahead`.

  /// The rank's clock showed `theirs` between rank 0's `asked` and `answered`. The quickest round counts.
  void add_round(Time asked, Time theirs, Time answered) noexcept;
};

/// Every rank calls it. Rank 0 gets the offsets of all, and the others none.
std::vector<ClockOffset> compare_clocks(Meeting& meeting);

struct Start {
  Clock::time_point time;
  std::uint64_t run = 0;  ///< Random, to tell this test's messages from those of another.
};

/// Every rank calls it, with what `compare_clocks` gave it.
Start agree_on_start(Meeting& meeting, const std::vector<ClockOffset>& offsets);

}  // namespace yonder::cli::cluster
