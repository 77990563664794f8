#include "verbs/addressing.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "verbs/failure.hpp"
#include "verbs/gid.hpp"
#include "verbs/link.hpp"

namespace yonder::verbs {
namespace {

/// LIDs from here on are those of groups (IBA volume 1, 4.1.3).
constexpr std::uint16_t first_multicast_lid = 0xc000;

/// Of a link-local address, or of a group that stays on the link (RFC 4291, 2.7).
bool stays_on_link(const SocketAddress& address) noexcept {
  return is_link_local(address) || (address.ipv6 && address.ip[0] == 0xff && (address.ip[1] & 0xf) <= 2);
}

rdma::GidEntry best_roce_gid(std::span<const rdma::GidEntry> table, const std::optional<rdma::Gid>& peer) {
  if (peer && !peer->is_multicast()) {
    if (const auto choice = choose_gid(table, peer->address(), {}, {})) return choice->entry;
  }
  const SocketAddress wanted = peer ? peer->address() : SocketAddress{};
  return *std::ranges::max_element(table, {}, [&](const rdma::GidEntry& entry) {
    return std::tuple(entry.type == roce_v2, entry.address.ipv6 == wanted.ipv6,
                      is_link_local(entry.address) == stays_on_link(wanted));
  });
}

/// Whether a packet on InfiniBand needs its global routing header.
bool goes_by_gid(const Exit& exit, const rdma::Endpoint& peer) noexcept {
  if (peer.gid == rdma::Gid{}) return exit.needs_header;
  const bool same_subnet =
      std::equal(peer.gid.bytes.begin(), peer.gid.bytes.begin() + 8, exit.gid.address.ip.begin());
  return !same_subnet || exit.needs_header || exit.path.gid_index.has_value();
}

}  // namespace

Exit choose_exit(const rdma::PortAttributes& port, const rdma::Path& path, const std::optional<rdma::Gid>& peer) {
  if (!port.active) throw Error(Errc::no_device, "it is down; check the cable, the subnet manager and `rdma link`");
  if (port.gids.empty()) throw Error(Errc::no_device, "it has no GID; give its interface an address");
  if (path.source_path_bits >> port.lmc != 0) {
    throw make_error(Errc::invalid_argument, "source_path_bits is {}, but its LMC of {} allows at most {}",
                     path.source_path_bits, port.lmc, (1U << port.lmc) - 1);
  }
  Exit exit{.path = path,
            .gid = port.gids.front(),
            .lid = static_cast<std::uint16_t>(port.lid | path.source_path_bits),
            .mtu = port.mtu,
            .roce = port.link_layer == "Ethernet"};
  if (path.gid_index) {
    const auto entry = std::ranges::find(port.gids, *path.gid_index, &rdma::GidEntry::index);
    if (entry == port.gids.end()) {
      throw make_error(Errc::invalid_argument, "it has no GID {}; `yonder info` lists those it has",
                       *path.gid_index);
    }
    exit.gid = *entry;
  } else if (exit.roce) {
    exit.gid = best_roce_gid(port.gids, peer);
  }
  return exit;
}

Exit find_exit(const Device& device, const rdma::Path& path, const std::optional<rdma::Gid>& peer) {
  if (path.port == 0 || path.port > device.port_count()) {
    throw make_error(Errc::invalid_argument, "{} has no port {}; its ports are 1 to {}", device.name(), path.port,
                     device.port_count());
  }
  try {
    Exit exit = choose_exit(device.port(path.port), path, peer);
    exit.needs_header = needs_header(device, path.port);
    return exit;
  } catch (const Error& error) {
    throw error.prefixed(fmt::format("port {} of {}", path.port, device.name()));
  }
}

ibv_ah_attr address_vector(const Exit& exit, const rdma::Endpoint& peer, const Tuning& tuning) {
  const auto refuse = [&](std::string_view why) {
    return make_error(Errc::invalid_argument, "cannot address {}: {}", peer.to_string(), why);
  };
  ibv_ah_attr path{};
  path.port_num = exit.path.port;
  path.sl = tuning.service_level.value_or(0);
  if (!exit.roce) {
    if (peer.lid == 0) throw refuse("on InfiniBand it needs a LID");
    if (peer.gid.is_multicast() != (peer.lid >= first_multicast_lid)) {
      throw refuse("a multicast GID goes with a LID from c000 on, and no other GID does");
    }
    path.dlid = peer.lid;
    path.src_path_bits = exit.path.source_path_bits;
    if (!goes_by_gid(exit, peer)) return path;
  }
  if (peer.gid == rdma::Gid{}) throw refuse("this port needs a GID, and its GID is 0");
  if (exit.gid.type == roce_v2 && exit.gid.address.ipv6 != peer.gid.address().ipv6) {
    throw refuse(fmt::format("GID {} of this port, {}, is of the other IP version; choose another gid_index",
                             exit.gid.index, exit.gid.address.host()));
  }
  path.is_global = 1;
  path.grh = {.dgid = native_gid(peer.gid),
              .flow_label = 0,
              .sgid_index = static_cast<std::uint8_t>(exit.gid.index),
              .hop_limit = exit.path.hop_limit,
              .traffic_class = tuning.traffic_class.value_or(0)};
  return path;
}

std::uint8_t acknowledgement_timeout(std::chrono::duration<double> time) noexcept {
  return static_cast<std::uint8_t>(std::clamp(std::round(std::log2(time.count() / 4.096e-6)), 1.0, 31.0));
}

AddressHandle::AddressHandle(std::shared_ptr<ProtectionDomain> domain, const rdma::Endpoint& peer,
                             const rdma::Path& path, const Tuning& tuning)
    : domain_(std::move(domain)) {
  check(tuning);
  ibv_ah_attr attributes = address_vector(find_exit(domain_->nic(), path, peer.gid), peer, tuning);
  native_.reset(ibv_create_ah(domain_->native(), &attributes));
  if (!native_) throw address_error("ibv_create_ah", domain_->nic().name(), peer, errno);
}

}  // namespace yonder::verbs
