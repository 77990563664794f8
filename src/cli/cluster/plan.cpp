#include "cli/cluster/plan.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cli/units.hpp"

namespace yonder::cli::cluster {

std::string Plan::describe() const {
  const std::string speed = rate == 0 ? fmt::format("full speed in slots of {}", format_duration(slot))
                                      : fmt::format("{} MB/s", static_cast<double>(rate) / 1e6);
  return fmt::format("{} over {} on {} nodes: messages of {}, {} in flight, at {}, for {}", pattern_name(),
                     type_name(), ranks, format_size(size), depth, speed, format_duration(duration));
}

bool Plan::sends(Rank from, Rank to) const noexcept {
  if (from == to) return false;
  switch (pattern) {
    case Pattern::all_to_all: return true;
    case Pattern::ring: return to == (from + 1) % ranks;
    case Pattern::all_to_one: return to == 0;
    default: return from == 0;
  }
}

std::vector<Rank> Plan::targets(Rank from) const {
  std::vector<Rank> found;
  for (Rank step = 1; step < ranks; ++step) {
    if (const Rank to = (from + step) % ranks; sends(from, to)) found.push_back(to);
  }
  return found;
}

std::uint32_t Plan::lanes(Rank from) const noexcept {
  switch (pattern) {
    case Pattern::all_to_all: return ranks - 1;
    case Pattern::ring: return 1;
    case Pattern::one_to_all: return from == 0 ? ranks - 1 : 0;
    case Pattern::all_to_one: return from == 0 ? 0 : 1;
    default: return from == 0 ? 1 : 0;
  }
}

Schedule::Schedule(const Plan& plan, Rank rank) noexcept
    : lanes_(plan.lanes(rank)),
      step_(plan.rate == 0 ? static_cast<double>(plan.slot.count())
                           : 1e9 * plan.size / static_cast<double>(plan.rate)) {
  // The senders share the time between two messages, so that rank 0 gets an even stream.
  if (plan.pattern == Pattern::all_to_one && plan.rate != 0 && rank != 0) {
    offset_ = step_ * (rank - 1) / (plan.ranks - 1);
  }
}

Time Schedule::begin(std::uint32_t lane, std::uint64_t turn) const noexcept {
  constexpr double never = 4e18;
  return Time(static_cast<Time::rep>(std::min(never, offset_ + step_ * static_cast<double>(turn * lanes_ + lane))));
}

std::uint64_t Schedule::turn_after(std::uint32_t lane, Time now) const noexcept {
  const double rounds = static_cast<double>((now - begin(lane, 0)).count()) / (step_ * lanes_);
  auto turn = static_cast<std::uint64_t>(std::max(rounds - 1, 0.0));
  while (begin(lane, turn) <= now) ++turn;
  return turn;
}

}  // namespace yonder::cli::cluster
