#pragma once

#include "soft/queues/manual_queue_pair.hpp"
#include "soft/udp/batch.hpp"

namespace yonder::soft::udp {

/// Sends a queue pair's datagrams. A batch is made anew from the send queue each time, so nothing is half sent.
class Sender {
 public:
  Sender(ManualQueuePair& pair, const Egress& egress, const Descriptor& socket);

  /// Checks a request that is about to be queued, and keeps its destination.
  Errc address(const rdma::SendRequest& request) noexcept;
  /// Sends one batch, and returns whether there was anything to do.
  bool transmit() noexcept;

  bool congested = false;  ///< The socket is full.

 private:
  struct Addressee {
    rdma::Gid gid;
    std::uint32_t number;
    std::uint32_t queue_key;
  };

  /// Consecutive datagrams of one size for one socket, which the kernel takes as one message (UDP_SEGMENT).
  struct Run {
    std::uint32_t count;
    std::uint16_t size;
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(std::uint16_t))> control;
  };

  /// Fills the batch from the head of the send queue, and returns the number of messages.
  std::size_t stage() noexcept;
  [[nodiscard]] std::optional<SocketAddress> socket_of(const Addressee& addressee) const noexcept;
  /// Returns how many the kernel took, or -1.
  int send_batch(std::size_t messages) noexcept;
  void complete(std::uint32_t requests) noexcept;
  void give_up(std::uint32_t requests) noexcept;

  ManualQueuePair& pair_;
  const Egress& egress_;
  const int socket_;
  const std::unique_ptr<Batch> out_ = std::make_unique_for_overwrite<Batch>();
  std::array<Run, Batch::size> runs_{};
  const std::unique_ptr<Addressee[]> addressees_;  ///< One for each entry of the send queue.
  std::size_t longest_segment_;                    ///< Longer datagrams go one by one.
};

}  // namespace yonder::soft::udp
