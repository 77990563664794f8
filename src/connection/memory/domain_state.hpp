#pragma once

#include <deque>
#include <thread>

#include "base/fork.hpp"
#include "connection/memory/heartbeat.hpp"
#include "connection/memory/pool.hpp"
#include "connection/statistics/registry.hpp"
#include "connection/statistics/server.hpp"

namespace yonder::detail {

/// A context, as any thread may see it.
class Mailbox : public Hook<Mailbox> {
 public:
  virtual void post(Function<> function) = 0;

  /// Where it was made or last ran. Relaxed: a thread only ever asks whether this is itself.
  std::atomic<std::thread::id> thread = std::this_thread::get_id();

 protected:
  ~Mailbox() = default;
};

/// Thread-safe.
class DomainState {
 public:
  explicit DomainState(const DomainOptions& options);

  /// The device of a new connection.
  const DeviceUse& connect_through(const rdma::Device& device);
  Remote heartbeat_on(const DeviceUse& use);

  /// Every device of the host that can be opened.
  std::vector<const DeviceUse*> all_devices();
  [[nodiscard]] bool has_connected_through(const DeviceUse& use) const noexcept {
    return (connected_.load(std::memory_order_relaxed) >> use.number & 1) != 0;
  }

  /// Atomics through a NIC may not be atomic against the CPU or another NIC, so a block allows only one kind at a
  /// time. Throws `unsupported`.
  static std::uint32_t atomic_kind(const DeviceUse& use) noexcept;
  void claim_atomics(Block& block, std::uint32_t kind);
  void release_atomics(Block& block) noexcept;

  void add(Mailbox& context) noexcept;
  void remove(Mailbox& context) noexcept;
  /// Posts to a context of the calling thread and takes `function`, if there is one.
  bool post_here(Function<>& function);

  const Origin origin;
  const bool exposed_to_other_users;

 private:
  const DeviceUse& use_of(const rdma::Device& device);

  const GrantMethod grants_;
  const PcieOrdering ordering_;
  std::mutex mutex_;
  std::deque<DeviceUse> devices_;  ///< Only ever added to, so references stay good.
  bool listed_ = false;
  std::atomic<std::uint32_t> connected_ = 0;  ///< A bit for each device. Relaxed: it guards nothing.
  std::optional<Heartbeat> heartbeat_;
  List<Mailbox, Mailbox> contexts_;

 public:
  const DeviceUse& soft;
  Pool pool;

 private:
  PoolListing listing_{pool};
  const std::vector<std::shared_ptr<StatisticsServer>> servers_;
};

}  // namespace yonder::detail
