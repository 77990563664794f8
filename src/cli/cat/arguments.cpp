#include "cli/commands.hpp"

namespace yonder::cli {

void declare_cat(Command& /*parent*/) {}

}  // namespace yonder::cli
