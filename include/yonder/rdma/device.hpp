#pragma once

#include <memory>
#include <vector>

#include "yonder/rdma/attributes.hpp"

namespace yonder::device {
class Device;
class ProtectionDomain;
}  // namespace yonder::device

/// The queue tier: the verbs model as RAII types. Constructors throw `yonder::Error`. Each object keeps alive what
/// it was made from, so they may be destroyed in any order. A forked child must not use what it inherits.
namespace yonder::rdma {

struct Internals;

/// The soft device or an RDMA NIC. Copies refer to the same device. Thread-safe.
class YONDER_API Device {
 public:
  /// The device behind the shm and iwarp transports.
  static Device soft();
  /// The devices of the verbs transport. Throws `no_device`, with the reason, if there is none.
  static std::vector<Device> verbs();

  [[nodiscard]] const DeviceAttributes& attributes() const noexcept;
  /// The ports as they are now. The soft device has one, whose GIDs are the host's addresses.
  [[nodiscard]] std::vector<PortAttributes> ports() const;

  bool operator==(const Device&) const = default;

 private:
  friend Internals;
  explicit Device(std::shared_ptr<device::Device> state) noexcept : state_(std::move(state)) {}
  std::shared_ptr<device::Device> state_;
};

/// Keys work only on queue pairs of the protection domain that made them. Copies refer to the same one.
/// Thread-safe.
class YONDER_API ProtectionDomain {
 public:
  explicit ProtectionDomain(const Device& device, GrantMethod grants = GrantMethod::automatic,
                            PcieOrdering ordering = PcieOrdering::strict);

  /// The device's capabilities under the chosen grant method.
  [[nodiscard]] Capabilities capabilities() const noexcept;

 private:
  friend Internals;
  std::shared_ptr<device::ProtectionDomain> state_;
};

}  // namespace yonder::rdma
