// Which of its addresses a rank may give to the others.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/socket_address.hpp"
#include "yonder/address.hpp"

namespace yonder::meeting {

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

/// This host's routable addresses, IPv4 first; or with an interface's name, all of that one's.
std::vector<SocketAddress> own_addresses(std::string_view interface = {});
/// Another host's addresses, the likeliest first: those that share most leading bits with one of `own`. One that
/// both hosts have, such as a container bridge's, is left out.
std::vector<SocketAddress> likeliest_first(std::vector<SocketAddress> theirs,
                                           const std::vector<SocketAddress>& own);

}  // namespace yonder::meeting
