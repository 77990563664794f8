// The connection manager picks the device and GID by source address. This finds the address for a wanted device.
#include <ifaddrs.h>

#include "base/socket_address.hpp"
#include "verbs/failure.hpp"
#include "verbs/link.hpp"
#include "verbs/verbs.hpp"

namespace yonder::verbs {
namespace {

/// Connecting a datagram socket looks the route up, and sends nothing.
std::optional<SocketAddress> route_source(const SocketAddress& peer) {
  NativeAddress remote(peer);
  const Descriptor probe(socket(remote.get()->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0), "cannot create a socket");
  NativeAddress local;
  if (connect(probe.get(), remote.get(), remote.length) != 0) return {};
  if (getsockname(probe.get(), local.get(), &local.length) != 0) return {};
  return from_native(local.get());
}

}  // namespace

// The GIDs of InfiniBand and iWARP say nothing of IP, so the connection manager is asked about each address.
std::vector<rdma::GidEntry> addresses_of(const std::shared_ptr<EventChannel>& manager, const Device& device,
                                         std::uint8_t port) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw system_error("cannot list the network interfaces");
  const Handle<ifaddrs, freeifaddrs> list(first);
  std::vector<rdma::GidEntry> found;
  for (const ifaddrs* item = first; item != nullptr; item = item->ifa_next) {
    if (item->ifa_addr == nullptr) continue;
    const SocketAddress address = from_native(item->ifa_addr);
    if (address.is_wildcard()) continue;
    const Identifier probe(manager, nullptr);
    if (probe.bind(address) == 0 && probe.device_name() == device.name() && probe.port() == port) {
      found.push_back({0, address, {}, item->ifa_name});
    }
  }
  return found;
}

std::shared_ptr<Device> find_device(const Selector& selector) {
  std::string names;
  for (const auto& candidate : devices()) {
    auto device = std::static_pointer_cast<Device>(candidate);
    names += (names.empty() ? "" : ", ") + device->name();
    if (device->name() != selector.name) continue;
    if (selector.port <= device->port_count()) return device;
    throw make_error(Errc::no_device, "{} has no port {}; its last is {}", selector.name, selector.port.value_or(0),
                     device->port_count());
  }
  throw make_error(Errc::no_device, "no RDMA device is called '{}'; this host has {}", printable(selector.name),
                   names);
}

SocketAddress choose_source(const Engine& engine, const Selector& selector, const SocketAddress& peer) {
  const std::shared_ptr<Device> device = find_device(selector);
  const std::optional<SocketAddress> routed = route_source(peer);
  std::optional<SocketAddress> best;
  Error obstacle(Errc::no_device, "no port is up; check the cable, the switch and `rdma link`");
  for (const rdma::PortAttributes& port : device->ports()) {
    if (!port.active || port.number != selector.port.value_or(port.number)) continue;
    const bool roce = !device->traits.iwarp && port.link_layer == "Ethernet";
    const auto choice = choose_gid(roce ? port.gids : addresses_of(engine.manager(), *device, port.number), peer,
                                   routed, selector.gid);
    if (!choice) {
      obstacle = choice.error();
    } else if (!best || (routed && same_host(choice->entry.address, *routed))) {
      best = choice->entry.address;
    }
  }
  if (!best) throw obstacle.prefixed(fmt::format("cannot connect through {}", device->name()));
  return *best;
}

}  // namespace yonder::verbs
