#pragma once

#include "verbs/completion_queue.hpp"
#include "verbs/identifier.hpp"
#include "verbs/shared_receive_queue.hpp"

namespace yonder::verbs {

/// What a queue pair holds in the kernel. An iWARP connect cannot be called off, and freeing any of this waits for
/// its end, so another thread may come to own it.
struct NativePair : EventContext {
  /// Makes `queue_pair` from the four objects below, and lowers `limits.inline_size` to what the device grants.
  void create(rdma::QueuePairType type, rdma::QueueLimits& limits);

  std::shared_ptr<ProtectionDomain> domain;
  std::shared_ptr<NativeQueue> sends;
  std::shared_ptr<NativeQueue> receives;
  std::shared_ptr<NativeSharedQueue> shared;
  std::atomic<int> connect_error = 0;  ///< An errno; ordered as EventContext::event.
  std::vector<std::byte> private_data;
  std::unique_ptr<Identifier> identifier;
  Handle<ibv_qp, ibv_destroy_qp> queue_pair;
};

}  // namespace yonder::verbs
