#pragma once

#include "soft/queues/queue_pair.hpp"
#include "soft/setup/manual_hello.hpp"

namespace yonder::soft {

namespace udp {
class Wire;
}

/// A queue pair that is made without a link, and moved through its states by hand, as with ibv_modify_qp. A
/// `ManualConnector` gets the wire for the connected types. If it takes a link later, it connects like any other.
class ManualQueuePair final : public QueuePair {
 public:
  ManualQueuePair(std::shared_ptr<Reactor> reactor, std::shared_ptr<NumberAllocator> numbers,
                  const device::QueuePairSetup& setup);
  ~ManualQueuePair() override;

  void change_state(rdma::QueuePairState to, const rdma::MoveOptions& options) override;
  void take_link(const std::shared_ptr<device::Link>& link) override;
  void attach(const rdma::Endpoint& group) override;
  void detach(const rdma::Endpoint& group) override;

  // The rest is called under the biased lock.

  [[nodiscard]] std::uint32_t queue_key() const noexcept { return queue_key_; }

  void establish(std::unique_ptr<Wire> wire, std::vector<std::byte> private_data) noexcept override;
  void on_rejected(std::vector<std::byte> private_data) noexcept override;
  void on_dial_failed(const Error& error) noexcept override;
  /// As on a NIC, the loss of the peer is no error until there is something to send.
  using QueuePair::stop;
  void stop(const Error& error, std::optional<std::uint64_t> culprit) noexcept override;

  /// The connector ends with one of these two.
  void on_connected_by_hand(std::unique_ptr<Wire> wire, Transport by, const ManualHello& theirs) noexcept;
  void fail_first_request(const Error& cause) noexcept;

 private:
  void open_datagram_wire(const Egress& egress);
  [[nodiscard]] udp::Wire& datagrams() const noexcept;
  void become_ready_to_receive(const rdma::MoveOptions& options);
  void update_fast_path() noexcept;
  void give_up_sends() noexcept;
  void fail_for_lost_peer() noexcept;

  bool close_wire() noexcept override;
  Errc check(const rdma::SendRequest& request) noexcept override;
  void dispatch(std::uint64_t first) noexcept override;
  void add_to(rdma::QueuePairStatus& status) const override;

  rdma::QueuePairState phase_ = rdma::QueuePairState::reset;
  std::uint32_t psn_;
  std::uint32_t queue_key_;
  bool confirms_sends_;
  std::chrono::milliseconds timeout_{};
  std::unique_ptr<ManualConnector> connector_;  ///< For the connected types, while there is no link.
  std::optional<rdma::Endpoint> peer_endpoint_;
  std::uint32_t peer_expects_psn_ = 0;
  Access peer_allows_ = Access::read | Access::write | Access::atomic;
  std::optional<Error> peer_loss_;
  Timer retry_timer_ = Timer::calling<&ManualQueuePair::fail_for_lost_peer>(this);
};

}  // namespace yonder::soft
