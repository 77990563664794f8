// What the connection tier asks of the queue tier, beyond the public API.
#pragma once

#include "device/data_path.hpp"
#include "device/stream.hpp"
#include "device/traffic.hpp"

namespace yonder::rdma {

class Engine;
class QueuePair;

/// Whether recent input came through sockets, so that polling for more takes system calls.
bool polls_sockets(Engine& engine) noexcept;

/// Of an established queue pair, and for as long as that lives.
device::DataPath& data_path_of(QueuePair& pair) noexcept;
device::StreamReader* open_stream(QueuePair& pair, const device::StreamSetup& setup);
/// It may take a few system calls, so it is for timers.
device::Traffic traffic_of(QueuePair& pair) noexcept;

}  // namespace yonder::rdma
