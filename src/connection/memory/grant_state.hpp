#pragma once

#include "connection/memory/domain_state.hpp"

namespace yonder::detail {

class ConnectionState;
class ContextState;

/// The windows of a connection on a NIC that are free to be bound again, since allocating and freeing one are
/// system calls. Only the thread that runs `context` may use the rest.
struct SpareWindows {
  const ContextState* const context;
  ConnectionState* connection;  ///< Null once it has ended.
  std::vector<rdma::MemoryWindow> windows{};
};

/// A buffer and the keys that open it. One thread uses it at a time.
class GrantState {
 public:
  /// Throws if the buffer cannot be opened with these rights.
  GrantState(std::shared_ptr<DomainState> domain, Buffer buffer, Access access);
  GrantState(const GrantState&) = delete;
  GrantState& operator=(const GrantState&) = delete;
  ~GrantState();

  /// The window for a connection through this device to bind. `spares` may be null.
  rdma::MemoryWindow& window_for(const DeviceUse& use, const std::shared_ptr<SpareWindows>& spares);
  /// Gives the window's spares, once, if the thread that runs this context can invalidate it.
  std::shared_ptr<SpareWindows> claim_spares(const ContextState* running) noexcept;
  [[nodiscard]] std::optional<rdma::MemoryWindow>& window() const noexcept { return keys_->window; }
  /// Registers with every device.
  Remote share();

  /// Ends the keys. Once no peer is inside the memory, it lets go of the buffer and returns true.
  bool try_revoke() noexcept;

  [[nodiscard]] bool revoked() const noexcept { return revoked_; }
  [[nodiscard]] const Buffer& buffer() const noexcept { return buffer_; }
  [[nodiscard]] Access access() const noexcept { return access_; }
  [[nodiscard]] const std::shared_ptr<DomainState>& domain() const noexcept { return domain_; }

  bool invalidating = false;  ///< A request that names the window is posted.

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
  std::weak_ptr<SpareWindows> spares_;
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
