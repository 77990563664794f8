// Reports for people. Every line is safe for a terminal.
#pragma once

#include "cli/stats/report.hpp"

namespace yonder::cli::stats {

using Lines = std::vector<std::string>;

/// All that one program has done so far.
Lines describe(const Report& report, std::size_t most_connections);

/// One frame of the live view. Rates are since `before`, or for a program or connection that is new since its
/// start.
Lines live_frame(const std::vector<Report>& now, const std::vector<Report>& before, std::size_t most_connections);

}  // namespace yonder::cli::stats
