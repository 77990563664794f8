// What all ranks of a cluster test agree on: who sends to whom, and when.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace yonder::cli::cluster {

using Clock = std::chrono::steady_clock;
/// A time since the start of the traffic, which is one instant for all ranks.
using Time = std::chrono::nanoseconds;
using Rank = std::uint32_t;

inline constexpr Rank max_ranks = 1024;
inline constexpr std::uint32_t max_message_size = 64 << 20;
inline constexpr std::uint32_t max_window = 1024;

enum class Pattern : std::uint8_t { all_to_all, ring, one_to_all, all_to_one, multicast };
inline constexpr auto pattern_names =
    std::to_array<std::string_view>({"all-to-all", "ring", "one-to-all", "all-to-one", "multicast"});

enum class Type : std::uint8_t { rc, uc, ud };
inline constexpr auto type_names = std::to_array<std::string_view>({"rc", "uc", "ud"});

struct Plan {
  Rank ranks = 2;
  Pattern pattern = Pattern::all_to_all;
  Type type = Type::rc;
  std::uint32_t size = 0;
  std::uint32_t depth = 0;  ///< Sends in flight on each lane.
  std::uint64_t rate = 0;   ///< Bytes a second from each sender, or 0 for full speed.
  Time duration{};
  Time slot{};  ///< At full speed. At a set rate, each message has a slot of its own.

  [[nodiscard]] std::string_view pattern_name() const { return pattern_names[static_cast<std::size_t>(pattern)]; }
  [[nodiscard]] std::string_view type_name() const { return type_names[static_cast<std::size_t>(type)]; }
  /// Differs whenever the plans do.
  [[nodiscard]] std::string describe() const;

  [[nodiscard]] bool sends(Rank from, Rank to) const noexcept;
  /// In the order of their slots.
  [[nodiscard]] std::vector<Rank> targets(Rank from) const;
  /// A rank has a lane for each of its targets, or one for the multicast group.
  [[nodiscard]] std::uint32_t lanes(Rank from) const noexcept;
};

/// The slots of one rank. Its lanes take turns, so in all-to-all no two ranks send to the same one at once.
class Schedule {
 public:
  Schedule(const Plan& plan, Rank rank) noexcept;

  [[nodiscard]] Time begin(std::uint32_t lane, std::uint64_t turn) const noexcept;
  /// The lane's first turn that begins after `now`.
  [[nodiscard]] std::uint64_t turn_after(std::uint32_t lane, Time now) const noexcept;

 private:
  std::uint32_t lanes_;
  double step_;  ///< Nanoseconds from one slot to the next.
  double offset_ = 0;
};

}  // namespace yonder::cli::cluster
