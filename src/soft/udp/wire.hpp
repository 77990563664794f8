#pragma once

#include <list>

#include "soft/udp/receiver.hpp"
#include "soft/udp/sender.hpp"

namespace yonder::soft::udp {

/// The udp wire, which a datagram queue pair has for all its life. It decides when its sockets are read and
/// written.
class Wire final : public soft::Wire {
 public:
  Wire(ManualQueuePair& pair, Egress egress, Descriptor socket);

  /// Starts to deliver. What came before is dropped.
  void open() noexcept;
  void attach(const rdma::Gid& group);
  void detach(const rdma::Gid& group);
  Errc address(const rdma::SendRequest& request) noexcept { return sender_.address(request); }

  void on_ready(std::uint32_t /*events*/) noexcept override {}
  bool poll() noexcept override;
  void flush() noexcept override { poll(); }
  bool park() noexcept override { return !poll(); }

  void on_sends_posted() noexcept override;
  void on_receive_posted() noexcept override;
  void on_receive_overdue() noexcept override {}
  bool close() noexcept override;

 private:
  /// The queue pair's own socket, or that of a group.
  class Socket final : public Source {
   public:
    Socket(Wire& wire, Descriptor opened, std::optional<rdma::Gid> joined);
    ~Socket() override { unwatch(); }

    void on_ready(std::uint32_t events) noexcept override;
    bool poll() noexcept override;
    bool park() noexcept override;
    void update_watch() noexcept;
    /// Takes what the socket holds now, as far as there are receives or it is dropped.
    void drain() noexcept;

    const Descriptor descriptor;
    const std::optional<rdma::Gid> group;

   private:
    void set_streaming(bool streaming) noexcept;

    Wire& wire_;
    bool readable_ = false;
    /// It is read on every turn and epoll ignores it, which spares the kernel a wake-up for each packet.
    bool streaming_ = false;
    std::size_t read_since_parked_ = 0;
  };

  bool transmit() noexcept;

  ManualQueuePair& pair_;
  const Egress egress_;
  Receiver receiver_;
  Sender sender_;
  bool sent_this_turn_ = false;
  std::list<Socket> sockets_;  ///< The own socket first.
};

}  // namespace yonder::soft::udp
