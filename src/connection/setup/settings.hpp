#pragma once

#include <memory>
#include <string>
#include <vector>

#include "yonder/options.hpp"
#include "yonder/rdma/attributes.hpp"

namespace yonder::detail {

/// A connection's options, checked, with copies of what they point to.
struct Settings {
  /// Throws `invalid_argument`, naming the option.
  explicit Settings(const ConnectionOptions& given);

  static std::vector<std::byte> checked_private_data(std::span<const std::byte> data);

  ConnectionOptions options;  ///< Its views are empty.
  std::vector<std::byte> private_data;
  rdma::RouteOptions route;
};

struct ReceivePlan {
  std::uint32_t window;
  std::uint32_t size;
};

/// The receives of a connection, with the transport's defaults filled in.
ReceivePlan plan_receives(const ConnectionOptions& options, Transport transport,
                          const SocketAddress& peer) noexcept;

}  // namespace yonder::detail
