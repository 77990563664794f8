#include "verbs/link.hpp"

#include <bit>

#include "verbs/failure.hpp"

namespace yonder::verbs {

void check(const Tuning& tuning) {
  const auto at_most = [](std::string_view name, unsigned value, unsigned most) {
    if (value > most) throw make_error(Errc::invalid_argument, "{} is {}, but must be 0 to {}", name, value, most);
  };
  at_most("retry_count", tuning.retry_count, 7);
  at_most("rnr_retry_count", tuning.rnr_retry_count, 7);
  at_most("rnr_timer", tuning.rnr_timer, 31);
  at_most("service_level", tuning.service_level.value_or(0), 15);
  if (tuning.ack_timeout && tuning.ack_timeout->count() <= 0) {
    throw make_error(Errc::invalid_argument, "ack_timeout is {} µs, but must be positive",
                     tuning.ack_timeout->count());
  }
  const unsigned mtu = tuning.path_mtu;
  if (mtu != 0 && (!std::has_single_bit(mtu) || mtu < 256 || mtu > 4096)) {
    throw make_error(Errc::invalid_argument, "path_mtu is {}, but must be 256, 512, 1024, 2048, 4096 or 0", mtu);
  }
}

Link::Link(const Tuning& settings, Selector wanted) : tuning(settings), selector(std::move(wanted)) {
  transport = Transport::verbs;
}

void Link::learn_device() {
  device = identifier->device();
  port = identifier->port();
  local = identifier->local_address();
}

void Link::reject(std::span<const std::byte> private_data) noexcept {
  if (!incoming || !identifier) return;
  rdma_reject(identifier->get(), private_data.data(), static_cast<std::uint8_t>(private_data.size()));
  identifier.reset();
}

std::string Link::describe() const {
  if (!device) return "no device is chosen yet";
  const auto& nic = static_cast<const Device&>(*device);
  const rdma::PortAttributes found = nic.port(port);
  const std::string place = fmt::format("{} port {}", nic.name(), port);
  std::string reason = "the request came to that address";
  if (!incoming) {
    reason = selector.name.empty() ? fmt::format("the route to {} leaves from that address", peer.host())
                                   : "the device option leads to that address";
  }
  // Only on RoCE is a GID an IP address.
  if (!nic.traits.iwarp && found.link_layer == "Ethernet") {
    if (const auto choice = choose_gid(found.gids, peer, local, selector.gid)) {
      return fmt::format("{}, GID {} ({}, {}): {}", place, choice->entry.index, choice->entry.type,
                         choice->entry.address.host(), selector.gid ? choice->reason : reason);
    }
  }
  return fmt::format("{} ({}, {}): {}", place, nic.traits.iwarp ? "iWARP" : found.link_layer, local.host(), reason);
}

}  // namespace yonder::verbs
