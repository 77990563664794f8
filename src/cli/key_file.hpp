// The option --key-file. It sets YONDER_KEY_FILE, which reaches every listener, client and child of the command.
#pragma once

#include <string>
#include <string_view>

namespace yonder::cli {

void set_key_file(const std::string& path);
/// Throws if there is a key file that cannot be used. Its path is then made absolute, since a child may change its
/// directory.
void check_key_file();
bool has_key();

/// Prints one line, if other hosts can reach a listener at this address and there is no key.
void warn_if_open(std::string_view address);

}  // namespace yonder::cli
