#pragma once

#include "device/traffic.hpp"

namespace yonder::rdma {

class QueuePair;
using Traffic = device::Traffic;

/// It may take a few system calls, so it is for timers.
Traffic traffic_of(QueuePair& pair) noexcept;

}  // namespace yonder::rdma
