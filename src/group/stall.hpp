#pragma once

#include "base/clock.hpp"
#include "group/links.hpp"

namespace yonder::group {

/// Finds out who holds up a collective. A rank that has stalled asks the one that it waits for, which answers with
/// the rank that holds up itself. So the name of a rank that has not come travels back along the chain of waits.
class Stall {
 public:
  /// Where the running collective has got to.
  struct Position {
    std::uint32_t sequence = 0;
    std::uint64_t progress = 0;
    Rank awaited = 0;
    bool operator==(const Position&) const = default;
  };

  Stall(const Roster& roster, Links& links) : roster_(roster), links_(links), asked_(roster.size()) {}

  /// Is called now and then. Gives for how long the collective has been there.
  Clock::duration look(const Position& position, const Call& call, Clock::time_point now);
  [[nodiscard]] Rank culprit(const Position& position) const noexcept {
    return position == position_ ? culprit_ : position.awaited;
  }
  /// Without a position, this rank is in no collective.
  void on_query(Rank peer, const std::optional<Position>& position);
  void on_answer(Rank peer, Rank culprit);

 private:
  const Roster& roster_;
  Links& links_;
  std::optional<Position> position_;
  Clock::time_point since_;
  Rank culprit_ = 0;
  std::vector<Rank> askers_;  ///< They are told when the culprit changes.
  std::vector<bool> asked_;   ///< By rank: it owes an answer.
};

}  // namespace yonder::group
