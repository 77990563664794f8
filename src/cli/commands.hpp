// Each command adds itself, with its arguments, to its parent.
#pragma once

#include "cli/arguments.hpp"

namespace yonder::cli {

void declare_info(Command& program);
void declare_keygen(Command& program);
void declare_check(Command& program);
void declare_bench(Command& program);
void declare_bench_all_reduce(Command& bench);
void declare_bench_cluster(Command& bench);
void declare_bench_offload(Command& bench);
void declare_ping(Command& program);
void declare_cat(Command& program);
void declare_stats(Command& program);
void declare_tap_and_replay(Command& program);
void declare_worker(Command& program);
void declare_serve_and_fs(Command& program);
void declare_run(Command& program);

}  // namespace yonder::cli
