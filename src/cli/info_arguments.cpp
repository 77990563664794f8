#include <memory>

#include "cli/bench/command.hpp"
#include "cli/commands.hpp"
#include "cli/exposure.hpp"
#include "cli/info.hpp"

namespace yonder::cli {

void declare_info(Command& program) {
  const auto options = std::make_shared<InfoOptions>();
  Command command =
      program.add("info", "Show the transports, devices and limits here, and what to fix",
                  "  yonder info\n"
                  "  yonder info HOST:7471                          which transport reaches that server, and why");
  command.value("address", "ADDRESS", options->address, address_with(bench::default_port), "A server to try");
  command.flag("--json", options->json, "Print one object");
  declare_exposure(command);
  command.runs([=] { return run_info(*options); });
}

}  // namespace yonder::cli
