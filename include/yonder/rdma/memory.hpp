#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "yonder/access.hpp"
#include "yonder/rdma/device.hpp"
#include "yonder/rdma/work.hpp"

namespace yonder::device {
class Region;
class Window;
}  // namespace yonder::device

namespace yonder::rdma {

/// Registered memory. Thread-safe. Destruction revokes.
class YONDER_API MemoryRegion {
 public:
  /// Registers the caller's memory, which must stay mapped until the region is revoked. Requests name its first
  /// byte by `address`, if given, and else by its pointer. Read-only memory may have `Access::read` at most.
  MemoryRegion(const ProtectionDomain& domain, std::span<const std::byte> memory, Access access,
               std::optional<std::uint64_t> address = {});
  /// Allocates zeroed, page-aligned memory of the device. A shm peer reaches such memory, through any region or
  /// window of this protection domain, with no help from this process.
  MemoryRegion(const ProtectionDomain& domain, std::size_t size, Access access);
  MemoryRegion(MemoryRegion&&) noexcept = default;
  MemoryRegion& operator=(MemoryRegion&&) noexcept = default;
  ~MemoryRegion() = default;

  [[nodiscard]] std::span<std::byte> bytes() const noexcept;
  [[nodiscard]] std::uint64_t address() const noexcept;
  [[nodiscard]] std::uint32_t local_key() const noexcept;
  [[nodiscard]] std::uint32_t remote_key() const noexcept;
  /// Not checked here: a request that leaves the region completes with `local_access`.
  [[nodiscard]] Piece piece(std::size_t offset, std::uint32_t length) const noexcept {
    return {address() + offset, length, local_key()};
  }

  /// Ends the region's keys and those of the windows bound to it. Requests that still use them fail. On return,
  /// nothing touches the caller's memory; for memory of the soft device, see `idle`.
  void revoke() noexcept;
  /// After `revoke`: false while a shm peer is still inside a copy that it began before.
  [[nodiscard]] bool idle() const noexcept;

 private:
  friend Internals;
  explicit MemoryRegion(std::shared_ptr<device::Region> state) noexcept : state_(std::move(state)) {}
  std::shared_ptr<device::Region> state_;
};

/// A key to part of a region, for one queue pair: see `QueuePair::bind`. It may be bound again once it has been
/// invalidated or revoked, and then has a new key. Destruction revokes.
class YONDER_API MemoryWindow {
 public:
  explicit MemoryWindow(const ProtectionDomain& domain);
  MemoryWindow(MemoryWindow&&) noexcept = default;
  MemoryWindow& operator=(MemoryWindow&&) noexcept = default;
  ~MemoryWindow() = default;

  /// The key of the latest bind.
  [[nodiscard]] std::uint32_t remote_key() const noexcept;
  /// As for a region. Any thread may call these; they do not go through the send queue.
  void revoke() noexcept;
  [[nodiscard]] bool idle() const noexcept;

 private:
  friend Internals;
  std::shared_ptr<device::Window> state_;
};

}  // namespace yonder::rdma
