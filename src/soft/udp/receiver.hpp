#pragma once

#include "soft/queues/manual_queue_pair.hpp"
#include "soft/udp/batch.hpp"

namespace yonder::soft::udp {

/// Reads packets, which may come from anyone, into a batch of its own, so that a stray one never touches a receive.
class Receiver {
 public:
  Receiver(ManualQueuePair& pair, const rdma::Gid& own_gid);

  /// Replaces the batch, and returns how many packets it has read. `group` is that of the socket, if any.
  std::size_t read(const Descriptor& socket, const std::optional<rdma::Gid>& group) noexcept;
  /// Completes receives from the batch. False if a datagram has to wait for a receive.
  bool deliver() noexcept;
  [[nodiscard]] bool has_undelivered() const noexcept { return delivered_ < read_; }
  void discard() noexcept { delivered_ = read_; }

  bool blocked = false;  ///< A datagram waits for a receive.

 private:
  bool deliver(Bytes packet, const sockaddr* sender) noexcept;

  ManualQueuePair& pair_;
  const rdma::Gid own_gid_;
  const std::unique_ptr<Batch> in_ = std::make_unique_for_overwrite<Batch>();
  std::size_t read_ = 0;
  std::size_t delivered_ = 0;
  std::optional<rdma::Gid> read_from_;
};

}  // namespace yonder::soft::udp
