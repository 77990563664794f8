#include "cli/key_file.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/preshared_keys.hpp"
#include "base/socket_address.hpp"
#include "cli/output.hpp"
#include "cli/status.hpp"

namespace yonder::cli {

void set_key_file(const std::string& path) {
  if (path.empty()) throw UsageError("the path is empty");
  checked(setenv(key_file_variable, path.c_str(), 1), "cannot set the environment");
}

void check_key_file() {
  if (PresharedKeys::load({})) set_key_file(std::filesystem::absolute(key_file_path({})));
}

bool has_key() { return !key_file_path({}).empty(); }

void warn_if_open(std::string_view address) {
  const Address listening = Address::parse(address);
  if (has_key() || listening.transport == Transport::shm || std::ranges::all_of(listening.resolve(), is_loopback))
    return;
  print_note(
      "warning: there is no key, so whoever reaches this port can connect, and traffic is not encrypted; see "
      "'yonder help keygen'");
}

}  // namespace yonder::cli
