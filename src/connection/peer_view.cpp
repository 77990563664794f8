#include "yonder/detail/peer_view.hpp"

#include "connection/connection_state.hpp"

namespace yonder::detail {

std::shared_ptr<const std::byte> view_of_peer(const Connection& connection, const Remote& remote) {
  device::DataPath* path = Internals::state(connection)->data_path();
  return path == nullptr ? nullptr : path->map_for_reading(remote.key(), remote.address(), remote.size());
}

}  // namespace yonder::detail
