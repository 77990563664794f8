#pragma once

#include <filesystem>

namespace yonder::cli::run {

/// The library to preload, wherever this program was built or installed. Throws if there is none.
std::filesystem::path find_library();

}  // namespace yonder::cli::run
