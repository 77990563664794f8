#include "cli/commands.hpp"

namespace yonder::cli {

void declare_tap_and_replay(Command& /*parent*/) {}

}  // namespace yonder::cli
