#pragma once

#include <sys/socket.h>

#include <list>

#include "base/socket_address.hpp"
#include "soft/queues/queue_pair.hpp"
#include "soft/udp/header.hpp"
#include "soft/udp/sockets.hpp"

namespace yonder::soft::udp {

/// The udp wire, which a datagram queue pair has for all its life. Datagrams pass through buffers of its own, many
/// to a system call, so a stray packet never touches a receive. The parts are in wire.cpp, receiving.cpp and
/// sending.cpp.
class Wire final : public soft::Wire {
 public:
  Wire(QueuePair& pair, Egress egress, Descriptor socket);

  /// Starts to deliver. What came before is dropped.
  void open() noexcept;
  void attach(const rdma::Gid& group);
  void detach(const rdma::Gid& group);
  /// Checks a request that is about to be queued, and keeps its destination.
  Errc address(const rdma::SendRequest& request) noexcept;

  void on_ready(std::uint32_t /*events*/) noexcept override {}
  bool poll() noexcept override;
  void flush() noexcept override { poll(); }
  bool park() noexcept override { return !poll(); }

  void on_sends_posted() noexcept override;
  void on_receive_posted() noexcept override;
  void on_receive_overdue() noexcept override {}
  bool close() noexcept override;

 private:
  static constexpr std::size_t batch = 32;
  /// Longer than any datagram, so that a packet that is cut short shows as too long.
  static constexpr std::size_t slot_size = round_up(Header::longest + port_mtu + 1, 64);

  /// The queue pair's own socket, or that of a group.
  class Inlet final : public Source {
   public:
    Inlet(Wire& wire, Descriptor opened, std::optional<rdma::Gid> joined);
    ~Inlet() override { unwatch(); }

    void on_ready(std::uint32_t events) noexcept override;
    bool poll() noexcept override;
    bool park() noexcept override;
    void update_watch() noexcept;
    /// Takes what the socket holds now, as far as there are receives or it is dropped.
    void drain() noexcept;

    const Descriptor socket;
    const std::optional<rdma::Gid> group;

   private:
    void set_streaming(bool streaming) noexcept;

    Wire& wire_;
    bool readable_ = false;
    /// It is read on every turn and epoll ignores it, which spares the kernel a wake-up for each packet.
    bool streaming_ = false;
    std::size_t read_since_parked_ = 0;
  };

  struct Addressee {
    rdma::Gid gid;
    std::uint32_t number;
    std::uint32_t queue_key;
  };

  /// The datagrams of one system call.
  struct Batch {
    std::array<mmsghdr, batch> messages;
    std::array<iovec, batch> parts;
    std::array<NativeAddress, batch> addresses;
    std::array<std::byte, batch * slot_size> bytes;
  };

  /// Consecutive datagrams of one size for one socket, which the kernel takes as one message.
  struct Run {
    std::uint32_t count;
    std::uint16_t size;
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(std::uint16_t))> control;
  };

  // receiving.cpp
  /// Returns how many packets it has read.
  std::size_t read_batch(const Inlet& inlet) noexcept;
  /// Hands on what has been read. False if a datagram has to wait for a receive.
  bool deliver() noexcept;
  bool deliver(Bytes packet, const sockaddr* sender) noexcept;

  // sending.cpp
  bool transmit() noexcept;
  /// Fills the batch from the head of the send queue, and returns the number of messages.
  std::size_t stage() noexcept;
  [[nodiscard]] std::optional<SocketAddress> socket_of(const Addressee& addressee) const noexcept;
  /// Returns how many the kernel took, or -1.
  int send_batch(std::size_t messages) noexcept;
  void complete(std::uint32_t requests) noexcept;
  void give_up(std::uint32_t requests) noexcept;

  QueuePair& pair_;
  const Egress egress_;

  const std::unique_ptr<Batch> in_ = std::make_unique_for_overwrite<Batch>();
  std::size_t read_ = 0;  ///< The packets in the batch, and how many of them are dealt with.
  std::size_t delivered_ = 0;
  std::optional<rdma::Gid> read_from_;
  bool blocked_ = false;  ///< A datagram waits for a receive.

  const std::unique_ptr<Batch> out_ = std::make_unique_for_overwrite<Batch>();
  std::array<Run, batch> runs_{};
  const std::unique_ptr<Addressee[]> addressees_;  ///< Beside the send queue.
  std::size_t longest_segment_;                    ///< Datagrams above it go one by one.
  bool congested_ = false;                         ///< The socket is full.
  bool sent_this_turn_ = false;

  std::list<Inlet> inlets_;  ///< The own socket first.
};

}  // namespace yonder::soft::udp
