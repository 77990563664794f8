// Which of its addresses a rank may give to the others.
#pragma once

#include <string>

#include "base/socket_address.hpp"
#include "yonder/address.hpp"

namespace yonder::cli::cluster {

struct Location {
  /// This host's address on the network that the ranks met on, or the wildcard if that is not known.
  SocketAddress address{};
  /// Some ranks are on other hosts.
  bool spread = false;
};

/// Neither loopback nor link-local, so it means the same on another host.
bool is_routable(const SocketAddress& address) noexcept;
/// The same for two processes only if they share their loopback interface.
std::string network_identity();

}  // namespace yonder::cli::cluster
