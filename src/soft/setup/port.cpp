#include "soft/setup/port.hpp"

#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <fstream>
#include <memory>

#include "base/errors.hpp"
#include "base/socket_address.hpp"

namespace yonder::soft {
namespace {

/// Empty if there is no default route. The kernel lists routes of equal destination best first.
std::string default_interface() {
  std::ifstream routes("/proc/thread-self/net/route");
  for (std::string name, destination, rest; routes >> name >> destination && std::getline(routes, rest);) {
    if (destination == "00000000") return name;
  }
  return {};
}

std::vector<rdma::GidEntry> host_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw system_error("cannot list the host's addresses");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<rdma::GidEntry> entries;
  for (const ifaddrs* item = first; item != nullptr; item = item->ifa_next) {
    if (item->ifa_addr == nullptr || (item->ifa_flags & IFF_UP) == 0) continue;
    if (item->ifa_addr->sa_family != AF_INET && item->ifa_addr->sa_family != AF_INET6) continue;
    // A link-local address means nothing without its interface, for which a GID has no room.
    const SocketAddress address = from_native(item->ifa_addr);
    if (address.scope == 0)
      entries.push_back({static_cast<std::uint32_t>(entries.size()), address, "IP", item->ifa_name});
  }
  return entries;
}

}  // namespace

Error no_free_port() noexcept {
  return {Errc::limit_reached, "no port is free for a queue pair; widen net.ipv4.ip_local_port_range"};
}

void require_usable_port(std::uint16_t port) {
  if (port >= lowest_port) return;
  throw make_error(Errc::unsupported,
                   "the kernel offered port {}; net.ipv4.ip_local_port_range must start at {} or above", port,
                   lowest_port);
}

rdma::PortAttributes describe_port() {
  std::vector<rdma::GidEntry> gids = host_addresses();
  const std::string best = default_interface();
  // GID 0 is the one that other hosts are most likely to reach.
  std::ranges::sort(gids, {}, [&](const rdma::GidEntry& entry) {
    return std::tuple(is_loopback(entry.address), entry.address.ipv6, entry.interface != best, entry.index);
  });
  for (std::uint32_t i = 0; i < gids.size(); ++i) gids[i].index = i;
  return {.number = 1, .active = !gids.empty(), .link_layer = "Ethernet", .mtu = port_mtu, .gids = std::move(gids)};
}

void check_port(const rdma::Path& path) {
  if (path.port != 1)
    throw make_error(Errc::invalid_argument, "the soft device has port 1 only, not {}", path.port);
  if (path.source_path_bits != 0) {
    throw Error(Errc::invalid_argument, "the soft device has no LIDs, so its source path bits must be 0");
  }
}

Egress::Egress(const rdma::Path& path) : listening{.ipv6 = true}, hop_limit(path.hop_limit) {
  check_port(path);
  const std::vector<rdma::GidEntry> gids = describe_port().gids;
  if (gids.empty()) throw Error(Errc::no_device, "the host has no IP address; bring up loopback at least");
  const std::uint32_t index = path.gid_index.value_or(0);
  if (index >= gids.size()) {
    throw make_error(Errc::invalid_argument, "the soft device has GIDs 0 to {}, not {}", gids.size() - 1, index);
  }
  gid = rdma::Gid::of(gids[index].address);
  interface = gids[index].interface;
  if (path.gid_index) listening = gids[index].address;
}

SocketAddress locate(const rdma::Gid& gid, std::uint32_t number) noexcept {
  SocketAddress address = gid == rdma::Gid() ? SocketAddress{.ip = {127, 0, 0, 1}} : gid.address();
  address.port = port_of(number);
  return address;
}

}  // namespace yonder::soft
