#include "offload/plugins.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>

#include "base/errors.hpp"
#include "yonder/offload/status.hpp"

namespace yonder::offload {
namespace {

template <class Function>
Function* symbol_in(void* library, const char* name) {
  void* found = dlsym(library, name);
  if (found == nullptr) throw make_error(Errc::invalid_argument, "it lacks the symbol {}", name);
  return reinterpret_cast<Function*>(found);
}

bool is_plugin_name(std::string_view name) noexcept {
  return !name.empty() && name.size() <= 32 &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string_view::npos;
}

}  // namespace

Plugin::Plugin(const yonder_plugin* interface, const yonder_host& host) {
  try {
    open(interface, host);
  } catch (const Error& error) {
    throw error.prefixed("cannot use a plugin");
  }
}

Plugin::Plugin(const std::string& file, const yonder_host& host) {
  try {
    // Without a slash, the loader would look in the system's folders and not in this one.
    const std::string path = file.find('/') == std::string::npos ? "./" + file : file;
    library_.reset(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL));
    if (!library_) throw Error(Errc::invalid_argument, printable(dlerror()));
    const std::uint32_t version = symbol_in<std::uint32_t()>(library_.get(), "yonder_plugin_version")();
    if (version != YONDER_PLUGIN_VERSION) {
      throw make_error(Errc::unsupported, "it has interface version {}, and this worker version {}; build it again",
                       version, YONDER_PLUGIN_VERSION);
    }
    open(symbol_in<const yonder_plugin*()>(library_.get(), "yonder_plugin_interface")(), host);
  } catch (const Error& error) {
    throw error.prefixed("cannot load the plugin " + printable(file));
  }
}

void Plugin::open(const yonder_plugin* interface, const yonder_host& host) {
  if (interface != nullptr) std::memcpy(&calls, interface, std::min(interface->size, sizeof(calls)));
  if (calls.name == nullptr || calls.request == nullptr) {
    throw Error(Errc::invalid_argument, "its interface lacks a size, a name or a request function");
  }
  if (!is_plugin_name(calls.name)) {
    throw make_error(Errc::invalid_argument, "its name, '{}', is not 1 to 32 of a-z, 0-9 and _",
                     printable(calls.name));
  }
  const yonder_status status = calls.open != nullptr ? calls.open(&host, &state) : yonder_status{YONDER_OK};
  if (status != YONDER_OK) {
    throw make_error(Errc::invalid_state, "'{}' did not open: {}", calls.name,
                     to_string(static_cast<Status>(status)));
  }
}

Plugin::~Plugin() {
  if (calls.close != nullptr) calls.close(state);
}

void Plugin::Unload::operator()(void* library) const noexcept { dlclose(library); }

std::string Plugin::address(const std::string& worker_address) const {
  const char* own = calls.address != nullptr ? calls.address(state, worker_address.c_str()) : nullptr;
  return own != nullptr ? own : worker_address;
}

}  // namespace yonder::offload
