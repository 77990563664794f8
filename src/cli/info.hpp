#pragma once

#include <optional>

#include "yonder/address.hpp"

namespace yonder::cli {

struct InfoOptions {
  /// If set, the report is about the way to this server, not about this host.
  std::optional<Address> address;
  bool json = false;
};

/// Fails only if no transport reaches the address.
int run_info(const InfoOptions& options);

}  // namespace yonder::cli
