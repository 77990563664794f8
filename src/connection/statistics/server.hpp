#pragma once

#include <memory>
#include <vector>

#include "yonder/options.hpp"

namespace yonder::detail {

class StatisticsServer;

/// The sockets that the options and YONDER_STATS ask for. Domains that ask for the same one share it. Only a
/// failure of the option throws, since a mistake in the environment should not end a program.
std::vector<std::shared_ptr<StatisticsServer>> serve_statistics(const DomainOptions& options);

}  // namespace yonder::detail
