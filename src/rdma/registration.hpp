#pragma once

#include "device/adopted_file.hpp"
#include "yonder/rdma/memory.hpp"

namespace yonder::rdma {

/// As `MemoryRegion`'s constructor, but the soft device does not ask the kernel whether the memory is writable. The
/// caller does that before it lets anything write there, and so spares memory that is only read.
MemoryRegion register_unchecked(const ProtectionDomain& domain, std::span<const std::byte> memory, Access access);

/// Maps the range, as memory of the soft device, whose domain this must be.
MemoryRegion map_file(const ProtectionDomain& domain, const device::AdoptedFile& file);

}  // namespace yonder::rdma
