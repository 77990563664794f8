#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/list.hpp"
#include "device/interface.hpp"
#include "soft/memory/arena.hpp"
#include "soft/memory/key_table.hpp"
#include "soft/progress/biased_lock.hpp"

namespace yonder::soft {

/// A peer that changes our memory by itself. It announces the key first and looks it up afterwards, so once a key
/// is withdrawn, a visitor that does not hold it never will to any effect. Readers need not announce: they look the
/// key up again after the copy. Thread-safe.
class Visitor : public device::Object {
 public:
  [[nodiscard]] virtual bool holds(std::uint32_t key) const noexcept = 0;
  /// Its connection has ended, and it will change nothing more.
  [[nodiscard]] virtual bool gone() const noexcept = 0;

  bool light = false;  ///< Its announcements need a heavy barrier.
};

/// Who may be using a window's key.
struct KeyUser {
  std::uint64_t queue_pair = 0;
  std::shared_ptr<BiasedLock> biased_lock;
  std::weak_ptr<Visitor> visitor;
};

struct AddressHandle final : device::AddressHandle {
  explicit AddressHandle(const rdma::Gid& peer) noexcept : gid(peer) {}
  const rdma::Gid gid;
};

class ProtectionDomain final : public device::ProtectionDomain,
                               public std::enable_shared_from_this<ProtectionDomain> {
 public:
  ProtectionDomain();

  std::shared_ptr<device::Region> register_memory(std::span<std::byte> memory, Access access,
                                                  std::uint64_t address) override;
  std::shared_ptr<device::Region> allocate(std::size_t size, Access access) override;
  std::shared_ptr<device::Window> create_window() override;
  std::shared_ptr<device::AddressHandle> create_address_handle(const rdma::Endpoint& peer, const rdma::Path& path,
                                                               const Tuning& tuning) override;

  void bind(device::Window& window, device::Region& region, std::span<std::byte> slice, Access access,
            const KeyUser& user);
  /// From under the biased lock of the window's queue pair, so there is no stay to wait for.
  void invalidate(device::Window& window, std::uint64_t queue_pair);

  /// Revoking a region waits for these.
  void add_user(const std::shared_ptr<BiasedLock>& biased_lock);
  void add_visitor(std::shared_ptr<Visitor> visitor);
  /// Keeps the visitor until it is gone.
  void drop_visitor(const Visitor& visitor) noexcept;

  [[nodiscard]] const KeyTable& keys() const noexcept { return table_.as<KeyTable>(); }
  [[nodiscard]] const Descriptor& key_file() const noexcept { return table_file_; }
  [[nodiscard]] const Descriptor& arena_file() const noexcept { return arena_.file(); }

 private:
  class Region;
  class Window;

  Descriptor table_file_;
  Mapping table_;
  Arena arena_;

  /// Guards what follows, and the state of regions and windows. It is taken inside biased locks, so never wait
  /// under it.
  std::mutex mutex_;
  KeyIssuer issuer_;
  std::vector<std::shared_ptr<Visitor>> visitors_;
  std::vector<std::shared_ptr<Visitor>> leaving_;
  /// Replaced, never changed, so that a revoke can wait for them without the lock.
  std::shared_ptr<const std::vector<std::weak_ptr<BiasedLock>>> biased_locks_;
};

}  // namespace yonder::soft
