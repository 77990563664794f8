// Every command's arguments are declared here, and nowhere else: CLI11 is slow to compile.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <functional>
#include <memory>

#include "cli/status.hpp"
#include "cli/units.hpp"

namespace yonder::cli {
namespace {

int run(int count, char** arguments) {
  CLI::App program("RDMA on a NIC, over shared memory and over TCP.", "yonder");
  program.set_version_flag("--version", "yonder " YONDER_VERSION);
  try {
    program.parse(count, arguments);
  } catch (const CLI::Success& request) {
    return program.exit(request);
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  return exit_done;
}

}  // namespace
}  // namespace yonder::cli

int main(int count, char** arguments) {
  return yonder::cli::run_program("yonder", [&] { return yonder::cli::run(count, arguments); });
}
