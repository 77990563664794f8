#pragma once

#include <string>

namespace yonder::cli::run {

/// The file that a shell would run for this name. Throws, with the reason, unless the loader would preload a
/// library into it, or into its interpreter if it is a script.
std::string find_program(const std::string& name);

}  // namespace yonder::cli::run
