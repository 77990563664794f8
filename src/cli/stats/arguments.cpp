#include "cli/commands.hpp"

namespace yonder::cli {

void declare_stats(Command& /*parent*/) {}

}  // namespace yonder::cli
