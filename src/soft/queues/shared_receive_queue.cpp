#include "soft/queues/shared_receive_queue.hpp"

#include "soft/queues/work_queues.hpp"

namespace yonder::soft {

SharedReceiveQueue::SharedReceiveQueue(std::shared_ptr<Reactor> reactor,
                                       std::shared_ptr<device::ProtectionDomain> domain, std::uint64_t tag,
                                       const rdma::SharedReceiveLimits& wanted)
    : reactor_(std::move(reactor)),
      domain_(std::move(domain)),
      tag_(tag),
      receives_(wanted.depth, wanted.list_length) {
  limits = wanted;
}

SharedReceiveQueue::~SharedReceiveQueue() {
  const BiasedLock::Guard guard(reactor_->lock());
  pending_event_.unlink();
}

rdma::Posted SharedReceiveQueue::post_receive(std::span<const rdma::ReceiveRequest> requests) noexcept {
  const BiasedLock::Guard guard(reactor_->lock());
  rdma::Posted posted;
  for (const rdma::ReceiveRequest& request : requests) {
    posted.error = receives_.full() ? Errc::queue_full : receives_.add(request);
    if (posted.error != Errc::ok) break;
    ++posted.count;
  }
  // Each takes its receive here, longest wait first, so that a busy peer cannot starve the others.
  while (!waiting_.empty() && !receives_.empty()) waiting_.pop_front().on_shared_receive_posted();
  return posted;
}

void SharedReceiveQueue::arm(std::uint32_t level) {
  const BiasedLock::Guard guard(reactor_->lock());
  low_water_ = level;
}

bool SharedReceiveQueue::hand_over(WorkQueues& pair, ReceiveRing& to) noexcept {
  if (receives_.empty()) {
    if (!pair.Hook<SharedReceiveQueue>::linked()) waiting_.push_back(pair);
    return false;
  }
  const Receive& next = receives_.front();
  to.add({next.id, {next.local.pieces, next.local.count}});
  receives_.pop();
  if (receives_.size() < low_water_) {
    low_water_ = 0;
    reactor_->report(pending_event_, {.type = rdma::EventType::low_water, .tag = tag_});
  }
  return true;
}

}  // namespace yonder::soft
