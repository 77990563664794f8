// What the queue tier needs of the verbs device.
#pragma once

#include "device/interface.hpp"

namespace yonder::verbs {

/// Both throw `no_device`, with the reason and the fix, if there is no device.
std::vector<std::shared_ptr<device::Device>> devices();
std::shared_ptr<device::Engine> create_engine(const rdma::EngineOptions& options);

}  // namespace yonder::verbs
