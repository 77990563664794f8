#include "cli/commands.hpp"

namespace yonder::cli {

void declare_serve_and_fs(Command& /*parent*/) {}

}  // namespace yonder::cli
