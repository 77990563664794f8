#pragma once

#include "connection/memory/domain_state.hpp"

namespace yonder::detail {

/// A domain's pool, as a connection through one device uses it.
struct DeviceMemory {
  [[nodiscard]] Buffer allocate(std::size_t size, Pool::Purpose purpose = Pool::Purpose::data) const {
    return domain->pool.allocate(size, 64, domain, purpose);
  }
  /// Registers on first use. The buffer is not empty.
  [[nodiscard]] std::uint32_t key_of(const Buffer& buffer) const { return Internals::block(buffer)->key(device); }

  const std::shared_ptr<DomainState> domain;
  const DeviceUse& device;
};

}  // namespace yonder::detail
