#pragma once

#include "cli/stats/report.hpp"

namespace yonder::cli::stats {

/// In Prometheus's text format, version 0.0.4, without the last line's end.
std::string as_prometheus(const std::vector<Report>& reports, std::size_t most_connections);

}  // namespace yonder::cli::stats
