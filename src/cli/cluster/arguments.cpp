#include "cli/commands.hpp"

namespace yonder::cli {

void declare_bench_cluster(Command& /*parent*/) {}

}  // namespace yonder::cli
