#include "verbs/gid.hpp"

#include <algorithm>
#include <bit>
#include <tuple>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace yonder::verbs {
namespace {

bool scopes_agree(const SocketAddress& left, const SocketAddress& right) noexcept {
  return left.scope == 0 || right.scope == 0 || left.scope == right.scope;
}

bool can_reach(const SocketAddress& local, const SocketAddress& peer) noexcept {
  return local.ipv6 == peer.ipv6 && is_link_local(local) == is_link_local(peer) && scopes_agree(local, peer);
}

int common_bits(const SocketAddress& left, const SocketAddress& right) noexcept {
  const auto [mine, theirs] = std::ranges::mismatch(left.ip, right.ip);
  const auto whole = 8 * static_cast<int>(mine - left.ip.begin());
  return mine == left.ip.end() ? whole : whole + std::countl_zero(static_cast<std::uint8_t>(*mine ^ *theirs));
}

std::string_view kind_of(const SocketAddress& address) noexcept {
  if (!address.ipv6) return "IPv4";
  return is_link_local(address) ? "link-local IPv6" : "global IPv6";
}

Result<GidChoice> take_gid(std::span<const rdma::GidEntry> table, const SocketAddress& peer, std::uint32_t index) {
  const auto entry = std::ranges::find(table, index, &rdma::GidEntry::index);
  if (entry == table.end()) {
    return tl::unexpected(make_error(Errc::no_device, "it has no GID {}; `yonder info` lists those it has", index));
  }
  if (!can_reach(entry->address, peer)) {
    return tl::unexpected(make_error(Errc::no_device, "GID {} is {}, which cannot reach {}; choose one that is {}",
                                     index, entry->address.host(), peer.host(), kind_of(peer)));
  }
  return GidChoice{*entry, "the device option names it"};
}

}  // namespace

Selector Selector::parse(std::string_view text) {
  if (text.empty()) return {};
  const auto colons = std::ranges::count(text, ':');
  std::string_view rest = text;
  Selector selector{std::string(take_until(rest, ':'))};
  if (colons >= 1) selector.port = parse_number<std::uint8_t>(take_until(rest, ':'));
  if (colons >= 2) selector.gid = parse_number<std::uint32_t>(rest);
  if (selector.name.empty() || (colons >= 1 && selector.port.value_or(0) == 0) || (colons >= 2 && !selector.gid)) {
    throw make_error(Errc::invalid_argument,
                     "malformed device '{}': write it as NAME[:PORT[:GID_INDEX]], with ports counted from 1",
                     printable(text));
  }
  return selector;
}

bool is_link_local(const SocketAddress& address) noexcept {
  return address.ipv6 && address.ip[0] == 0xfe && (address.ip[1] & 0xc0) == 0x80;  // RFC 4291, 2.5.6
}

bool same_host(const SocketAddress& left, const SocketAddress& right) noexcept {
  return left.ipv6 == right.ipv6 && left.ip == right.ip && scopes_agree(left, right);
}

Result<GidChoice> choose_gid(std::span<const rdma::GidEntry> table, const SocketAddress& peer,
                             const std::optional<SocketAddress>& source, std::optional<std::uint32_t> index) {
  if (index) return take_gid(table, peer, *index);
  const auto is_source = [&](const rdma::GidEntry& entry) { return source && same_host(entry.address, *source); };
  const auto merit = [&](const rdma::GidEntry& entry) {
    return std::tuple(is_source(entry), can_reach(entry.address, peer), common_bits(entry.address, peer),
                      entry.type == roce_v2);
  };
  const auto best = std::ranges::max_element(table, {}, merit);
  if (best != table.end() && is_source(*best)) {
    return GidChoice{*best, fmt::format("the route to {} leaves from that address", peer.host())};
  }
  if (best != table.end() && can_reach(best->address, peer)) {
    return GidChoice{*best, fmt::format("it is the port's nearest {} address to {}", kind_of(peer), peer.host())};
  }
  return tl::unexpected(make_error(Errc::no_device, "it has no {} address to reach {} from; give its interface one",
                                   kind_of(peer), peer.host()));
}

}  // namespace yonder::verbs
