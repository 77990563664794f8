#include "cli/commands.hpp"

namespace yonder::cli {

void declare_run(Command& /*parent*/) {}

}  // namespace yonder::cli
