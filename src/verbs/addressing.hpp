// How packets are addressed without a connection manager: by LID inside an InfiniBand subnet, and else by GID.
#pragma once

#include <bit>

#include "verbs/memory.hpp"

namespace yonder::verbs {

inline rdma::Gid gid_from(const ibv_gid& native) noexcept { return std::bit_cast<rdma::Gid>(native); }
inline ibv_gid native_gid(const rdma::Gid& gid) noexcept { return std::bit_cast<ibv_gid>(gid); }

/// Where packets leave a device.
struct Exit {
  rdma::Path path;
  rdma::GidEntry gid;
  std::uint16_t lid = 0;  ///< With the source path bits.
  std::uint32_t mtu = 0;
  bool roce = false;
  bool needs_header = false;
};

/// Unless the path names a GID, it takes the best one to reach `peer`, or any peer. It does not ask the system.
Exit choose_exit(const rdma::PortAttributes& port, const rdma::Path& path, const std::optional<rdma::Gid>& peer);
/// The same for a device's port, as that is now.
Exit find_exit(const Device& device, const rdma::Path& path, const std::optional<rdma::Gid>& peer = {});

/// Throws `invalid_argument` for a peer that this kind of port cannot address.
ibv_ah_attr address_vector(const Exit& exit, const rdma::Endpoint& peer, const Tuning& tuning);
/// The nearest code for 4.096 µs times a power of two. Never 0, which stands for no limit.
std::uint8_t acknowledgement_timeout(std::chrono::duration<double> time) noexcept;

class AddressHandle final : public device::AddressHandle {
 public:
  AddressHandle(std::shared_ptr<ProtectionDomain> domain, const rdma::Endpoint& peer, const rdma::Path& path,
                const Tuning& tuning);

  [[nodiscard]] ibv_ah* native() const noexcept { return native_.get(); }
  [[nodiscard]] void* native_handle() const noexcept override { return native(); }

 private:
  std::shared_ptr<ProtectionDomain> domain_;
  Handle<ibv_ah, ibv_destroy_ah> native_;
};

}  // namespace yonder::verbs
