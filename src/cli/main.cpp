#include "cli/commands.hpp"
#include "cli/status.hpp"

int main(int count, char** arguments) {
  using namespace yonder::cli;
  return run_program("yonder", [&] {
    return Command::run(count, arguments, [](Command& program) {
      for (const auto declare :
           {declare_info, declare_check, declare_bench, declare_ping, declare_cat, declare_stats,
            declare_tap_and_replay, declare_worker, declare_serve_and_fs, declare_run, declare_keygen}) {
        declare(program);
      }
    });
  });
}
