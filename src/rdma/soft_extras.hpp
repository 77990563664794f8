// What only the library of `yonder run` asks of the soft device.
#pragma once

#include "yonder/rdma/engine.hpp"
#include "yonder/rdma/memory.hpp"
#include "yonder/rdma/queue_pair.hpp"

namespace yonder::soft {
class ProtectionDomain;
}

namespace yonder::rdma {

/// Readable while the soft device has an event for `Engine::poll`. Unlike the engine's own descriptor it ignores
/// completions and needs no `arm`, so a thread can sleep on it and cost the others nothing. It relies on the
/// standby thread.
int event_descriptor_of(Engine& engine);

/// Where a request came in.
SocketAddress local_address_of(const Link& request);

std::uint64_t count_unpolled(CompletionQueue& queue) noexcept;

/// Whether a request has succeeded whose completion is still in its queue.
bool has_unpolled_success(QueuePair& pair) noexcept;

/// A NIC's connection manager tells of a disconnect even if Sends before it never find a receive. After this call
/// the soft device does too, at the price of those Sends.
void insist_on_disconnects(QueuePair& pair) noexcept;

/// The region keeps its keys. Its memory is the caller's own, and allows these rights.
void change_access(MemoryRegion& region, const ProtectionDomain& domain, Access access) noexcept;

/// Makes a Send end this key of the peer's `TaggedWindow`. Its completion there has the key in `immediate`, without
/// `has_immediate`.
void invalidate_with(SendRequest& send, std::uint32_t key) noexcept;

/// A window as verbs has them: the upper 24 bits of its key are fixed, and each bind chooses the rest. It knows
/// nothing of regions, so its memory must stay mapped until it is invalidated. The owner serialises the calls.
class TaggedWindow {
 public:
  explicit TaggedWindow(const ProtectionDomain& domain);
  TaggedWindow(const TaggedWindow&) = delete;
  TaggedWindow& operator=(const TaggedWindow&) = delete;
  ~TaggedWindow();

  /// That of the latest bind.
  [[nodiscard]] std::uint32_t key() const noexcept { return key_; }
  [[nodiscard]] bool bound() const noexcept;
  /// With a queue pair, only the peer of that can use the key, and may also invalidate it.
  void bind(std::uint8_t tag, std::span<std::byte> memory, std::uint64_t address, Access access,
            QueuePair* pair) noexcept;
  void invalidate() noexcept;

 private:
  std::shared_ptr<soft::ProtectionDomain> domain_;
  std::uint32_t key_;
};

}  // namespace yonder::rdma
