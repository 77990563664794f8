#include "cli/commands.hpp"

namespace yonder::cli {

void declare_worker(Command& /*parent*/) {}
void declare_bench_offload(Command& /*parent*/) {}

}  // namespace yonder::cli
