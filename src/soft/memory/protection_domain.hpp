#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/list.hpp"
#include "device/interface.hpp"
#include "soft/memory/arena.hpp"
#include "soft/memory/key_table.hpp"
#include "soft/progress/biased_lock.hpp"

namespace yonder::soft {

/// A shm peer, which writes to our memory by itself. It announces the key first and looks it up afterwards, so once
/// a key is withdrawn, a peer that does not hold it never will to any effect. Readers need not announce: they look
/// the key up again after the copy. Thread-safe.
class PeerWriter : public device::Object {
 public:
  /// The key under which it says that it is writing, or 0.
  [[nodiscard]] virtual std::uint32_t announced_key() const noexcept = 0;
  /// False once it has died or hung up, whatever it announced. This costs a system call.
  [[nodiscard]] virtual bool alive() const noexcept = 0;
  [[nodiscard]] bool holds(std::uint32_t key) const noexcept { return announced_key() == key && alive(); }
  /// Its connection has ended, and it will change nothing more.
  [[nodiscard]] virtual bool gone() const noexcept = 0;

  bool light = false;  ///< Its announcements need a heavy barrier.
};

/// Who may be using a window's key.
struct KeyUser {
  std::uint64_t queue_pair = 0;
  std::shared_ptr<BiasedLock> biased_lock;
  std::weak_ptr<PeerWriter> peer;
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

  std::shared_ptr<device::Region> map_file(const device::AdoptedFile& file);
  /// Null unless the key is live and is the `segment_key` of one.
  std::shared_ptr<Arena::Segment> find_adopted_file(std::uint32_t segment_key) noexcept;

  void bind(device::Window& window, device::Region& region, std::span<std::byte> slice, Access access,
            const KeyUser& user);
  /// The caller holds the lock of the window's queue pair, so no other thread can be using the key.
  void invalidate(device::Window& window, std::uint64_t queue_pair);

  /// For verbs programs, on memory that is not the arena's. These two return once no thread uses the earlier
  /// rights.
  void change_access(device::Region& region, Access access) noexcept;
  void set_tagged_key(std::uint32_t key, const KeyFields* fields) noexcept;
  /// As in `KeyIssuer`.
  std::uint32_t reserve_tagged_keys();
  void release_tagged_keys(std::uint32_t key) noexcept;
  /// If its peer may. The caller holds the lock of the key's queue pair, so no other thread can be using it.
  void invalidate_for_peer(std::uint32_t key) noexcept;

  /// Revoking a region waits for whichever threads hold these locks.
  void add_user(const std::shared_ptr<BiasedLock>& biased_lock);
  void add_peer(std::shared_ptr<PeerWriter> peer);
  /// Keeps the peer until it is gone.
  void drop_peer(const PeerWriter& peer) noexcept;

  [[nodiscard]] const KeyTable& keys() const noexcept { return table_.as<KeyTable>(); }
  /// Throws the cause if this process may have no shared memory, and so the domain has neither file.
  void require_files() const;
  [[nodiscard]] const Descriptor& key_file() const noexcept { return table_file_; }
  [[nodiscard]] const Descriptor& arena_file() const noexcept { return arena_.file(); }

 private:
  class Region;
  class Window;

  [[nodiscard]] bool has_late_writer() noexcept;
  /// Lets go of the lock first.
  void wait_for_users(std::unique_lock<std::mutex>& lock) noexcept;
  template <class Test>
  [[nodiscard]] bool any_peer(Test test) const noexcept;

  std::optional<Error> why_no_files_;
  Descriptor table_file_;
  Mapping table_;
  Arena arena_;

  /// Guards what follows, and the state of regions and windows. It is taken under the reactors' locks and the
  /// arena's, so never wait under it.
  std::mutex mutex_;
  KeyIssuer issuer_;
  std::vector<std::shared_ptr<PeerWriter>> peers_;
  std::vector<std::shared_ptr<PeerWriter>> leaving_;
  /// Replaced, never changed, so that a revoke can wait for them without the lock.
  std::shared_ptr<const std::vector<std::weak_ptr<BiasedLock>>> biased_locks_;
};

/// Makes a file for a key table. Throws what a domain's `require_files` would.
Descriptor create_key_file();

}  // namespace yonder::soft
