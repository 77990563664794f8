#pragma once

#include "soft/progress/reactor.hpp"
#include "soft/queues/work.hpp"

namespace yonder::soft {

class WorkQueues;

/// A queue pair moves a receive from here into its own ring when a message begins, so wires know of one kind only.
class SharedReceiveQueue final : public device::SharedReceiveQueue {
 public:
  SharedReceiveQueue(std::shared_ptr<Reactor> reactor, std::shared_ptr<device::ProtectionDomain> domain,
                     std::uint64_t tag, const rdma::SharedReceiveLimits& wanted);
  ~SharedReceiveQueue() override;

  rdma::Posted post_receive(std::span<const rdma::ReceiveRequest> requests) noexcept override;
  void arm(std::uint32_t level) override;

  /// Under the biased lock. If there is no receive to move, `pair` is told when one is posted.
  bool hand_over(WorkQueues& pair, ReceiveRing& to) noexcept;

 private:
  const std::shared_ptr<Reactor> reactor_;
  const std::shared_ptr<device::ProtectionDomain> domain_;
  const std::uint64_t tag_;
  ReceiveRing receives_;
  std::uint32_t low_water_ = 0;
  List<WorkQueues, SharedReceiveQueue> waiting_;
  PendingEvent pending_event_;
};

}  // namespace yonder::soft
