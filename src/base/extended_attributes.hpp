#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"

namespace yonder {

/// Values by name. `user.*` comes first, since setting an ACL may take away the right to set those.
using ExtendedAttributes = std::map<std::string, std::string, std::greater<>>;

/// The names in what listxattr(2) gave, less those that vouch for a file's bytes and so end with them.
inline std::vector<std::string> lasting_attribute_names(std::string_view list) {
  std::vector<std::string> names;
  while (!list.empty()) {
    const std::string_view name = take_until(list, '\0');
    if (name.empty() || name == "security.capability" || name == "security.ima" || name == "security.evm") continue;
    names.emplace_back(name);
  }
  return names;
}

}  // namespace yonder
