// dlopen of libibverbs or librdmacm gives this library.
#include <string_view>

#include "dropin/system/next.hpp"

namespace {

const char* redirected(const char* path) noexcept {
  if (path == nullptr) return path;
  std::string_view name = path;
  name.remove_prefix(name.rfind('/') + 1);
  if (!name.starts_with("libibverbs.so") && !name.starts_with("librdmacm.so")) return path;
  Dl_info self{};
  return dladdr(reinterpret_cast<void*>(&redirected), &self) != 0 ? self.dli_fname : path;
}

}  // namespace

// The loader searches the run path of the library that it would return to. So this must end in a jump, in every
// kind of build. Under its own name it would be noexcept, with which Clang cannot promise that.
extern "C" void* open_library(const char* path, int flags) asm("dlopen");
#ifdef __clang__
void* open_library(const char* path, int flags) {
  [[clang::musttail]] return YONDER_NEXT(dlopen)(redirected(path), flags);
}
#else
[[gnu::optimize("O2")]] void* open_library(const char* path, int flags) {
  return YONDER_NEXT(dlopen)(redirected(path), flags);
}
#endif
