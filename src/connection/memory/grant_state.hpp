#pragma once

#include "connection/memory/domain_state.hpp"

namespace yonder::detail {

/// A buffer and the keys that open it. One thread uses it at a time.
class GrantState {
 public:
  /// Throws if the buffer cannot be opened with these rights.
  GrantState(std::shared_ptr<DomainState> domain, Buffer buffer, Access access);
  GrantState(const GrantState&) = delete;
  GrantState& operator=(const GrantState&) = delete;
  ~GrantState();

  /// The window for a connection through this device to bind.
  rdma::MemoryWindow& window_for(const DeviceUse& use);
  /// Registers with every device.
  Remote share();

  /// Ends the keys. Once no peer is inside the memory, it lets go of the buffer and returns true.
  bool try_revoke() noexcept;

  [[nodiscard]] const Buffer& buffer() const noexcept { return buffer_; }
  [[nodiscard]] Access access() const noexcept { return access_; }
  [[nodiscard]] const std::shared_ptr<DomainState>& domain() const noexcept { return domain_; }

 private:
  void claim_atomics(std::uint32_t kind);
  std::uint32_t choose_atomic_kind(const std::vector<const DeviceUse*>& devices) const;
  void wait_for_writer() noexcept;
  void let_go() noexcept;

  std::shared_ptr<DomainState> domain_;
  Buffer buffer_;
  Access access_;
  bool claims_atomics_ = false;
  bool revoked_ = false;
  std::unique_ptr<GrantKeys> keys_ = std::make_unique<GrantKeys>();
};

/// The rare part of `check_block`. The kernel is asked about an adoption once, and only if it is to be written.
[[gnu::cold]] void check_block_fully(const Block& block, const DomainState& domain);

/// Throws unless `block` is memory of `domain`, and writable if that is wanted.
inline void check_block(const Block& block, const DomainState& domain, bool for_writing) {
  if (block.domain.get() != &domain ||
      (for_writing && block.adopted() && !block.known_writable.load(std::memory_order_relaxed))) [[unlikely]]
    check_block_fully(block, domain);
}
inline void check_buffer(const Buffer& buffer, const DomainState& domain, bool for_writing) {
  if (const Block* block = Internals::block(buffer)) check_block(*block, domain, for_writing);
}

}  // namespace yonder::detail
