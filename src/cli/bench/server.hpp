#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "yonder/address.hpp"

namespace yonder::cli::bench {

struct ServerOptions {
  Address address;
  /// What one client may make the server allocate for its buffers.
  std::uint64_t max_memory = 0;
  std::function<void(std::string_view address)> on_ready;
  /// Told of each client that was turned down or that failed.
  std::function<void(std::string_view line)> on_failure;
};

/// Runs one client's test at a time, until Ctrl-C.
void run_server(const ServerOptions& options);

}  // namespace yonder::cli::bench
