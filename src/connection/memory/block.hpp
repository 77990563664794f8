#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/list.hpp"
#include "connection/internals.hpp"
#include "yonder/rdma.hpp"

namespace yonder::detail {

/// A device as one domain uses it.
struct DeviceUse {
  std::size_t number;
  rdma::Device device;
  rdma::ProtectionDomain protection;
};

/// Memory that is registered as a whole, with each device on first use: a slab of the pool, or an adoption.
/// Thread-safe.
class Extent {
 public:
  Extent(std::span<std::byte> bytes, bool writable) noexcept : bytes_(bytes), writable_(writable) {}
  /// Memory of the soft device.
  explicit Extent(rdma::MemoryRegion region, bool writable = true);

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
  [[nodiscard]] bool writable() const noexcept { return writable_; }

  /// Whether shm peers can map it.
  [[nodiscard]] bool shared() const noexcept { return shared_; }

  /// The local key with bit 32 set, or 0 if the memory is not registered with that device.
  [[nodiscard]] std::uint64_t known_key(std::size_t device) const noexcept {
    return keys_[device].load(std::memory_order_acquire);
  }
  /// Throws if the memory cannot be registered, or has been given back.
  const rdma::MemoryRegion& region(const DeviceUse& use);

  /// On return, nothing touches the memory any more.
  void give_back() noexcept;

 private:
  friend class CopyGuard;
  static constexpr std::uint32_t given_back = 1U << 31;

  void note_key(std::size_t device) noexcept;

  std::span<std::byte> bytes_;
  bool writable_;
  bool shared_ = false;
  /// The release store publishes the registration.
  std::array<std::atomic<std::uint64_t>, Internals::max_devices> keys_{};
  /// Copies under way, and the bit `given_back`. Ending a copy is a release, which `give_back` acquires.
  std::atomic<std::uint32_t> copies_ = 0;
  std::mutex mutex_;  ///< Guards the regions.
  std::array<std::optional<rdma::MemoryRegion>, Internals::max_devices> regions_;
};

/// The keys of one grant or share.
struct GrantKeys {
  std::optional<rdma::MemoryWindow> window;
  std::vector<rdma::MemoryRegion> regions;
  std::unique_ptr<GrantKeys> next;

  void revoke() noexcept;
  [[nodiscard]] bool idle() const noexcept;
};

struct Slab;

/// What a Buffer counts: one allocation of the pool, or one adoption.
struct Block : Hook<> {
  /// Buffers and operations. Dropping one is acq_rel, so the last owner sees every use.
  std::atomic<std::uint32_t> references = 0;
  /// Buffers alone, counted only for an adoption.
  std::atomic<std::uint32_t> handles = 0;
  Extent* extent = nullptr;
  Slab* slab = nullptr;  ///< Null for an adoption, which owns its extent.
  std::shared_ptr<DomainState> domain;
  /// Revoked keys under which a stopped peer may still write. Guarded by the pool's lock.
  std::unique_ptr<GrantKeys> unfinished;
  /// Grants that allow atomics, all through devices of one kind. Guarded by the domain's lock.
  std::uint32_t atomic_grants = 0;
  std::uint32_t atomic_kind = 0;
  /// An adoption has passed `check_block` for writing. Relaxed: it guards nothing.
  mutable std::atomic<bool> known_writable = false;

  [[nodiscard]] bool adopted() const noexcept { return slab == nullptr; }
  void retain() noexcept { references.fetch_add(1, std::memory_order_relaxed); }
  /// Returns the references that are left.
  [[gnu::noinline]] std::uint32_t release() noexcept;

  /// Registers on first use.
  std::uint32_t key(const DeviceUse& use) {
    if (const std::uint64_t known = extent->known_key(use.number)) [[likely]]
      return static_cast<std::uint32_t>(known);
    return region(use).local_key();
  }
  const rdma::MemoryRegion& region(const DeviceUse& use);
};

/// Keeps an adoption from ending while the CPU copies to or from it. Any number of threads may hold one at once.
class CopyGuard {
 public:
  /// Pool memory, or none, needs no guard. GCC keeps one in registers only if it is not declared const.
  [[gnu::always_inline]] explicit CopyGuard(const Block* block) noexcept
      : copies_(block != nullptr && block->adopted() ? &block->extent->copies_ : nullptr),
        live_(copies_ == nullptr || copies_->fetch_add(1, std::memory_order_acquire) < Extent::given_back) {}
  CopyGuard(const CopyGuard&) = delete;
  CopyGuard& operator=(const CopyGuard&) = delete;
  [[gnu::always_inline]] ~CopyGuard() {
    if (copies_ != nullptr) copies_->fetch_sub(1, std::memory_order_release);
  }

  /// Whether the memory may be used.
  [[nodiscard]] bool live() const noexcept { return live_; }
  /// Throws `local_access` if not.
  void check() const;

 private:
  std::atomic<std::uint32_t>* copies_;
  bool live_;
};

}  // namespace yonder::detail
