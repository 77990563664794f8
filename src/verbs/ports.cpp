// A device's ports and their GID tables.
#include <net/if.h>
#include <netinet/in.h>

#include <cstring>

#include "base/socket_address.hpp"
#include "verbs/device.hpp"
#include "verbs/failure.hpp"
#include "verbs/gid.hpp"

namespace yonder::verbs {
namespace {

/// Both are one-bit codes (IBA volume 1, 14.2.5.6).
double gigabits_per_second(const ibv_port_attr& port) {
  constexpr std::array lanes{1, 4, 8, 12, 2};
  constexpr std::array per_lane{2.5, 5.0, 10.0, 10.0, 14.0, 25.0, 50.0, 100.0};
  const auto width = static_cast<std::size_t>(std::countr_zero(port.active_width));
  const auto speed = static_cast<std::size_t>(std::countr_zero(port.active_speed));
  return width < lanes.size() && speed < per_lane.size() ? lanes[width] * per_lane[speed] : 0;
}

rdma::GidEntry convert(const ibv_gid_entry& native, bool iwarp) {
  rdma::GidEntry entry;
  entry.index = native.gid_index;
  sockaddr_in6 address{};
  address.sin6_family = AF_INET6;
  std::memcpy(&address.sin6_addr, native.gid.raw, sizeof(native.gid.raw));
  entry.address = from_native(reinterpret_cast<const sockaddr*>(&address));
  if (is_link_local(entry.address)) entry.address.scope = native.ndev_ifindex;
  switch (native.gid_type) {
    case IBV_GID_TYPE_ROCE_V1: entry.type = "RoCE v1"; break;
    case IBV_GID_TYPE_ROCE_V2: entry.type = roce_v2; break;
    default: entry.type = "InfiniBand";
  }
  if (iwarp) entry.type = "iWARP";
  std::array<char, IF_NAMESIZE> name{};
  if (if_indextoname(native.ndev_ifindex, name.data()) != nullptr) entry.interface = name.data();
  return entry;
}

ibv_port_attr query_port(const Device& device, std::uint8_t number) {
  ibv_port_attr native{};
  if (const int error = ibv_query_port(device.context(), number, &native)) {
    throw call_error("ibv_query_port", device.name(), error);
  }
  return native;
}

std::vector<ibv_gid_entry> query_gids(const Device& device, std::uint8_t port, int table_size) {
  // One call for all ports, unless there are very many. A table may have a thousand places, most of them empty.
  std::vector<ibv_gid_entry> entries(256);
  const ssize_t found = ibv_query_gid_table(device.context(), entries.data(), entries.size(), 0);
  entries.resize(static_cast<std::size_t>(std::max<ssize_t>(found, 0)));
  std::erase_if(entries, [&](const ibv_gid_entry& entry) { return entry.port_num != port; });
  for (int index = 0; found < 0 && index < table_size; ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(device.context(), port, static_cast<std::uint32_t>(index), &entry, 0) == 0) {
      entries.push_back(entry);
    }
  }
  return entries;
}

}  // namespace

bool needs_header(const Device& device, std::uint8_t port) {
  return (query_port(device, port).flags & IBV_QPF_GRH_REQUIRED) != 0;
}

rdma::PortAttributes describe_port(const Device& device, std::uint8_t number) {
  const ibv_port_attr native = query_port(device, number);
  rdma::PortAttributes port{.number = number,
                            .active = native.state == IBV_PORT_ACTIVE,
                            .link_layer = native.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand",
                            .gigabits_per_second = gigabits_per_second(native),
                            .mtu = 128U << native.active_mtu,
                            .gids = {},
                            .lid = native.lid,
                            .lmc = native.lmc};
  for (const ibv_gid_entry& entry : query_gids(device, number, native.gid_tbl_len)) {
    // InfiniBand fills its unused entries with the subnet's prefix alone.
    if (native.link_layer != IBV_LINK_LAYER_ETHERNET && entry.gid.global.interface_id == 0) continue;
    port.gids.push_back(convert(entry, device.traits.iwarp));
  }
  return port;
}

}  // namespace yonder::verbs
