#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "yonder/rdma/engine.hpp"
#include "yonder/rdma/work.hpp"

namespace yonder::device {
class SharedReceiveQueue;
}

namespace yonder::rdma {

/// Receives for any number of queue pairs of one engine and protection domain. Each completes on the completion
/// queue of the queue pair that took it, so not always in the order posted. A queue pair that stops flushes only
/// what it had taken. Make completion queues deep enough for all that can be posted before they are polled.
class YONDER_API SharedReceiveQueue {
 public:
  SharedReceiveQueue(Engine& engine, const ProtectionDomain& domain, std::uint64_t tag,
                     const SharedReceiveLimits& limits = {});
  SharedReceiveQueue(SharedReceiveQueue&&) noexcept = default;
  SharedReceiveQueue& operator=(SharedReceiveQueue&&) noexcept = default;
  ~SharedReceiveQueue() = default;

  Posted post_receive(std::span<const ReceiveRequest> requests) noexcept;
  /// Asks for one `low_water` event with the queue's tag, when a receive is taken and fewer than `level` are left.
  /// 0 takes that back.
  void arm(std::uint32_t level);

  /// As granted.
  [[nodiscard]] const SharedReceiveLimits& limits() const noexcept;

 private:
  friend Internals;
  std::shared_ptr<device::SharedReceiveQueue> state_;
};

}  // namespace yonder::rdma
