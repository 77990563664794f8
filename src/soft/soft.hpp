// What the queue tier needs of the soft device.
#pragma once

#include "device/adopted_file.hpp"
#include "device/interface.hpp"

namespace yonder::soft {

std::shared_ptr<device::Device> the_device();
std::shared_ptr<device::Engine> create_engine(const rdma::EngineOptions& options);

std::shared_ptr<device::Region> map_file(device::ProtectionDomain& domain, const device::AdoptedFile& file);

/// See rdma/soft_extras.hpp.
int event_descriptor_of(device::Engine& engine);
SocketAddress local_address_of(const device::Link& link) noexcept;

}  // namespace yonder::soft
