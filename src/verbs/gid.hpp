// Which entry of a GID table to use. Nothing here asks the system.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "yonder/error.hpp"
#include "yonder/rdma/attributes.hpp"

namespace yonder::verbs {

inline constexpr std::string_view roce_v2 = "RoCE v2";

/// The `NAME[:PORT[:GID_INDEX]]` of an option.
struct Selector {
  std::string name;  ///< Empty leaves the choice to the route.
  std::optional<std::uint8_t> port{};
  std::optional<std::uint32_t> gid{};

  /// Throws `invalid_argument`.
  static Selector parse(std::string_view text);
};

struct GidChoice {
  rdma::GidEntry entry;
  std::string reason;
};

bool is_link_local(const SocketAddress& address) noexcept;
/// Ports are ignored, and so is a scope that one side lacks.
bool same_host(const SocketAddress& left, const SocketAddress& right) noexcept;

/// The entry `index`, if given; else the one that holds `source`, the address that the route to `peer` leaves from;
/// else the one nearest to `peer`. As in the kernel, RoCE v2 goes before v1.
Result<GidChoice> choose_gid(std::span<const rdma::GidEntry> table, const SocketAddress& peer,
                             const std::optional<SocketAddress>& source, std::optional<std::uint32_t> index);

}  // namespace yonder::verbs
