#pragma once

#include <optional>
#include <string>

#include "meeting/location.hpp"
#include "yonder/rdma/device.hpp"
#include "yonder/rdma/endpoint.hpp"

namespace yonder::cli::cluster {

using meeting::Location;

/// What `--device` says.
struct Wish {
  std::string name{};  ///< Empty for any.
  std::optional<std::uint8_t> port{};
  std::optional<std::uint32_t> gid_index{};
  std::optional<Transport> transport{};

  /// `NAME[:PORT[:GID_INDEX]]`. The names shm and iwarp are the soft device on that wire. Throws UsageError.
  static Wish parse(std::string_view text);
};

/// Where a rank's traffic leaves its host.
struct Choice {
  rdma::Device device;
  rdma::Path path;
  std::optional<Transport> transport;
};

/// What the wish leaves open goes to the port and GID that have the location's address, and else to the first
/// active port of a NIC, and else to the soft device. Throws if that would give another host a loopback address.
Choice choose_device(const Wish& wish, const Location& location);

}  // namespace yonder::cli::cluster
