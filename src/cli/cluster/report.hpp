#pragma once

#include "cli/cluster/clocks.hpp"

namespace yonder::cli::cluster {

/// One direction between two ranks, as its receiver saw it.
struct LinkFigures {
  std::int64_t bytes_per_second = 0;
  std::int64_t received = 0;
  std::int64_t lost = 0;
  std::int64_t corrupt = 0;
  std::int64_t mean_delay_ns = 0;
};

struct NodeFigures {
  std::string host;
  std::string device;
  std::int64_t bytes_per_second_out = 0;
  std::int64_t sent = 0;
  std::int64_t unreadable = 0;
  std::int64_t late_p50_ns = 0;
  std::int64_t late_p99_ns = 0;
  std::int64_t late_max_ns = 0;
  std::vector<LinkFigures> from;    ///< One for each rank.
  std::vector<std::string> faults;  ///< Why queue pairs stopped.
  // Rank 0 adds these.
  ClockOffset clock_before;
  ClockOffset clock_after;

  [[nodiscard]] Note encode() const;
  static NodeFigures decode(Note note, Rank ranks);
  [[nodiscard]] std::int64_t total(std::int64_t LinkFigures::* field) const noexcept;
  [[nodiscard]] std::int64_t corrupt() const noexcept { return unreadable + total(&LinkFigures::corrupt); }
};

/// A table of the nodes, the matrix, and a line for each link that stands out.
std::vector<std::string> report_lines(const Plan& plan, const std::vector<NodeFigures>& nodes);
void print_json_report(const Plan& plan, const std::vector<NodeFigures>& nodes);
/// What makes the test fail: stopped queue pairs, corrupt messages, losses on RC, and links that lost all.
std::vector<std::string> faults_of(const Plan& plan, const std::vector<NodeFigures>& nodes);

}  // namespace yonder::cli::cluster
