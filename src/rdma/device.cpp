#include "rdma/internals.hpp"
#include "soft/soft.hpp"
#include "verbs/verbs.hpp"

namespace yonder::rdma {

Device Device::soft() { return Device(soft::the_device()); }

std::vector<Device> Device::verbs() {
  std::vector<Device> devices;
  for (auto& device : verbs::devices()) devices.push_back(Device(std::move(device)));
  return devices;
}

const DeviceAttributes& Device::attributes() const noexcept { return state_->attributes; }

std::vector<PortAttributes> Device::ports() const { return state_->ports(); }

ProtectionDomain::ProtectionDomain(const Device& device, GrantMethod grants, PcieOrdering ordering)
    : state_(owned_here(Internals::live(device)->create_protection_domain(grants, ordering))) {}

Capabilities ProtectionDomain::capabilities() const noexcept { return state_->capabilities; }

}  // namespace yonder::rdma
