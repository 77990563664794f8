#pragma once

#include <optional>
#include <vector>

#include "base/timers.hpp"
#include "connection/memory/block.hpp"

namespace yonder::detail {

class ContextState;

/// One connection's staging buffers: memory that stays registered for remote reads. Where a NIC cannot bind a
/// window, a large message is copied to one, which saves the two system calls of a registration. The keys stay live
/// between messages, which is safe because a buffer only ever holds what this peer has been sent.
class Staging {
 public:
  Staging(ContextState& context, const DeviceUse& device) noexcept : context_(context), device_(device) {}

  /// A registered copy of `bytes`, which lie in `block`. Nothing if they should get a key of their own instead.
  std::optional<rdma::MemoryRegion> stage(const Block& block, std::span<const std::byte> bytes);
  void give_back(rdma::MemoryRegion buffer) noexcept;
  void clear() noexcept;

 private:
  struct Spare {
    rdma::MemoryRegion buffer;
    bool used_lately;
  };

  std::optional<rdma::MemoryRegion> take(std::size_t size);
  void free_unused() noexcept;

  ContextState& context_;
  const DeviceUse& device_;
  std::vector<Spare> spares_;  ///< It has room for those in use too.
  std::size_t in_use_ = 0;
  Timer timer_ = Timer::calling<&Staging::free_unused>(this);
};

}  // namespace yonder::detail
