#include "meeting/location.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <map>
#include <memory>

#include "base/errors.hpp"
#include "base/socket_address.hpp"

namespace yonder::meeting {

bool is_routable(const SocketAddress& address) noexcept { return !is_loopback(address) && address.scope == 0; }

std::string network_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat network{};
  stat("/proc/thread-self/ns/net", &network);
  return boot + ' ' + std::to_string(network.st_ino);
}

std::vector<SocketAddress> own_addresses(std::string_view interface) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw system_error("cannot list the host's addresses");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<SocketAddress> found;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* item = first; item != nullptr; item = item->ifa_next) {
      if (item->ifa_addr == nullptr || item->ifa_addr->sa_family != family || (item->ifa_flags & IFF_UP) == 0)
        continue;
      const SocketAddress address = from_native(item->ifa_addr);
      if (interface.empty() ? is_routable(address) : interface == item->ifa_name) found.push_back(address);
    }
  }
  return found;
}

std::vector<SocketAddress> likeliest_first(std::vector<SocketAddress> theirs,
                                           const std::vector<SocketAddress>& own) {
  const auto shared_bits = [&](const SocketAddress& address) {
    std::ptrdiff_t most = -1;
    for (const SocketAddress& mine : own) {
      if (mine.ipv6 != address.ipv6) continue;
      const auto [left, right] = std::ranges::mismatch(mine.ip, address.ip);
      if (left == mine.ip.end()) return std::ptrdiff_t{128};
      most = std::max(most, 8 * (left - mine.ip.begin()) + std::countl_zero<std::uint8_t>(*left ^ *right));
    }
    return most;
  };
  std::erase_if(theirs, [&](const SocketAddress& address) { return shared_bits(address) == 128; });
  // Not stable_sort, in which Clang 19 finds a deprecated call of GCC 12's library.
  std::multimap<std::pair<bool, std::ptrdiff_t>, SocketAddress> ranked;
  for (const SocketAddress& address : theirs)
    ranked.emplace(std::pair(address.ipv6, -shared_bits(address)), address);
  std::ranges::transform(ranked, theirs.begin(), [](const auto& entry) { return entry.second; });
  return theirs;
}

}  // namespace yonder::meeting
