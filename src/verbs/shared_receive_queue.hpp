#pragma once

#include "verbs/engine.hpp"
#include "verbs/memory.hpp"
#include "verbs/work_queue.hpp"

namespace yonder::verbs {

/// A shared receive queue of libibverbs. A queue pair that is being disposed of can keep it past its owner.
struct NativeSharedQueue : EventContext {
  std::shared_ptr<ProtectionDomain> domain;
  Handle<ibv_srq, ibv_destroy_srq> queue;
};

/// Its receives complete in any order, so their entries come from a pool.
class SharedReceiveQueue final : public device::SharedReceiveQueue, private EntryOwner, private Client {
 public:
  SharedReceiveQueue(std::shared_ptr<Engine> owner, std::shared_ptr<ProtectionDomain> domain, std::uint64_t tag,
                     const rdma::SharedReceiveLimits& wanted);
  ~SharedReceiveQueue() override;

  rdma::Posted post_receive(std::span<const rdma::ReceiveRequest> requests) noexcept override;
  void arm(std::uint32_t level) override;
  [[nodiscard]] void* native_handle() const noexcept override { return native_->queue.get(); }

  [[nodiscard]] const std::shared_ptr<NativeSharedQueue>& native() const noexcept { return native_; }
  /// The entry that this completion ends, or null if it has ended before.
  Entry* taken(const ibv_wc& native) noexcept;

 private:
  void release(Entry& entry) noexcept override { free_.push_back(entry.number); }
  void inspect() noexcept override;

  std::shared_ptr<NativeSharedQueue> native_;
  std::vector<Entry> entries_;
  std::vector<std::uint32_t> free_;  ///< It has room for all.
};

}  // namespace yonder::verbs
