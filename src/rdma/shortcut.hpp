#pragma once

#include "device/shortcut.hpp"
#include "yonder/rdma/queue_pair.hpp"

namespace yonder::rdma {

using Shortcut = device::Shortcut;

/// Of an established queue pair, and for as long as that lives; null if its device has none.
Shortcut* shortcut_of(QueuePair& pair) noexcept;

}  // namespace yonder::rdma
