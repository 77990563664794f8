#pragma once

#include "verbs/addressing.hpp"
#include "verbs/queue_pair.hpp"

namespace yonder::verbs {

/// A reliable queue pair that the connection manager connects. It is in `init` until it has connected or accepted,
/// and `ready_to_receive` while an accept waits for its answer. We move it through its states ourselves, as
/// librdmacm would ignore the tuning.
class LinkedPair final : public QueuePair {
 public:
  LinkedPair(std::shared_ptr<Engine> owner, const device::QueuePairSetup& setup);
  ~LinkedPair() override;

  void connect(const rdma::ConnectOptions& options) override;
  void accept(const rdma::ConnectOptions& options) override;
  [[nodiscard]] void* native_id() const noexcept override;

 private:
  void release_native() noexcept override;
  [[nodiscard]] bool live() const noexcept override { return state_ == State::ready_to_send; }
  void handle(ManagerEvent& event) override;
  void expire() noexcept override;
  void inspect() noexcept override;

  rdma_conn_param begin_handshake(const rdma::ConnectOptions& options, bool incoming);
  void connect_in_background(const rdma_conn_param& parameters);
  void move_to(const Identifier& identifier, ibv_qp_state state);
  void tune(ibv_qp_attr& attributes);
  void make_ready();
  void establish(Bytes private_data);
  /// Whether both ends are yonder on siw.
  [[nodiscard]] bool greets() const noexcept { return traits_.siw && proof_target_; }
  void greet() noexcept;
  void await_greeting() noexcept;
  void await_last_acks() noexcept;
  /// Sets a time-out twice as long as the last one, unless that exceeds `longest`.
  bool pause_longer(std::chrono::milliseconds longest) noexcept;
  void time_out() noexcept;

  bool incoming_ = false;
  bool begun_ = false;
  bool connect_pending_ = false;  ///< The kernel has not yet answered an iWARP connect.
  bool peer_left_ = false;
  std::uint8_t reads_in_ = 0;
  std::uint8_t reads_out_ = 0;
  /// iWARP: one byte that our proofs land in, and that on siw the peer reads and greets.
  std::shared_ptr<device::Region> proof_byte_;
  std::optional<device::ProofTarget> proof_target_;
  std::optional<std::uint32_t> gid_;
  Tuning tuning_;
  std::chrono::milliseconds timeout_{};
  Clock::time_point began_;
  std::chrono::milliseconds pause_{};
};

}  // namespace yonder::verbs
