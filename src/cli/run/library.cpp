#include "cli/run/library.hpp"

#include <fmt/core.h>

#include <stdexcept>

namespace yonder::cli::run {

std::filesystem::path find_library() {
#ifdef YONDER_DROPIN
  const std::filesystem::path here = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const auto in = [&](const char* folder) { return (here / folder / YONDER_DROPIN).lexically_normal(); };
  for (const char* folder : {YONDER_LIBRARY_FOLDER, "../lib"}) {
    if (std::error_code ignored; exists(in(folder), ignored)) return in(folder);
  }
  throw std::runtime_error(
      fmt::format("{} is missing; install it together with this program", in(YONDER_LIBRARY_FOLDER).string()));
#else
  throw std::runtime_error("this build has no library for yonder run; rebuild it with -DYONDER_VERBS=ON");
#endif
}

}  // namespace yonder::cli::run
