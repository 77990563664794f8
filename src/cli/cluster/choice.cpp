#include "cli/cluster/choice.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cli/key_file.hpp"
#include "cli/status.hpp"
#include "cli/units.hpp"
#include "yonder/error.hpp"

namespace yonder::cli::cluster {
namespace {

std::vector<rdma::Device> candidates_for(const Wish& wish) {
  std::vector<rdma::Device> devices;
  try {
    if (wish.name != "soft" && !(wish.name.empty() && has_key())) devices = rdma::Device::verbs();
  } catch (const Error&) {
    if (!wish.name.empty()) throw;
  }
  devices.push_back(rdma::Device::soft());
  return devices;
}

std::optional<std::uint32_t> gid_with(const rdma::PortAttributes& port, const SocketAddress& address) {
  for (const rdma::GidEntry& entry : port.gids) {
    if (entry.type != "RoCE v1" && rdma::Gid::of(entry.address) == rdma::Gid::of(address)) return entry.index;
  }
  return {};
}

void require_reachable(const Choice& choice) {
  if (!choice.device.attributes().soft) return;
  const std::vector<rdma::GidEntry> gids = choice.device.ports().front().gids;
  const std::uint32_t index = choice.path.gid_index.value_or(0);
  if (index >= gids.size() || !is_loopback(gids[index].address)) return;
  // The soft device lists loopback last.
  throw std::runtime_error(
      is_loopback(gids.front().address)
          ? "its host has no address that the other hosts can use; give it one that is neither loopback nor "
            "link-local"
          : fmt::format("--device: GID {} is {}, which other hosts cannot use", index, gids[index].address.host()));
}

}  // namespace

Wish Wish::parse(std::string_view text) {
  std::string list(text);
  std::ranges::replace(list, ':', ',');
  const std::vector<std::string_view> parts = split_list(list);
  if (parts.empty() || parts[0].empty() || parts.size() > 3 || text.find(',') != std::string_view::npos) {
    throw UsageError(fmt::format("'{}' is not NAME[:PORT[:GID_INDEX]]", text));
  }
  Wish wish{std::string(parts[0])};
  if (parts.size() > 1) wish.port = static_cast<std::uint8_t>(parse_count(parts[1], 1, 255));
  if (parts.size() > 2) wish.gid_index = static_cast<std::uint32_t>(parse_count(parts[2], 0, 65535));
  if (const auto wire = parse_transport(wish.name); wire && wire != Transport::verbs) {
    wish.name = "soft";
    wish.transport = wire;
  }
  return wish;
}

Choice choose_device(const Wish& wish, const Location& location) {
  std::optional<Choice> first;
  std::string names;
  for (const rdma::Device& device : candidates_for(wish)) {
    const rdma::DeviceAttributes& attributes = device.attributes();
    if (!attributes.features.by_hand) continue;
    for (const rdma::PortAttributes& port : device.ports()) {
      if (!port.active) continue;
      names += fmt::format(" {}:{}", attributes.name, port.number);
      if ((!wish.name.empty() && wish.name != attributes.name) || wish.port.value_or(port.number) != port.number) {
        continue;
      }
      const std::optional<std::uint32_t> gid =
          location.address.is_wildcard() ? std::nullopt : gid_with(port, location.address);
      Choice choice{device, {port.number, wish.gid_index ? wish.gid_index : gid}, wish.transport};
      if (gid && !attributes.soft) return choice;
      if (!first) first = std::move(choice);
    }
  }
  if (first && location.spread) require_reachable(*first);
  if (first) return *first;
  throw std::runtime_error(
      fmt::format("--device {}: no such port is active and connects by hand, as iWARP NICs cannot; this host has{}",
                  wish.name, names));
}

}  // namespace yonder::cli::cluster
