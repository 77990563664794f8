#pragma once

#include "verbs/addressing.hpp"
#include "verbs/queue_pair.hpp"

namespace yonder::verbs {

/// A queue pair of any type that the user moves through its states. To keep its number, the native one is never
/// destroyed: in our error state it has gone on to reset, which ends all access just as well.
class ManualPair final : public QueuePair {
 public:
  ManualPair(std::shared_ptr<Engine> owner, const device::QueuePairSetup& setup);
  ~ManualPair() override;

  void connect(const rdma::ConnectOptions& /*options*/) override { device::not_supported(); }
  void accept(const rdma::ConnectOptions& /*options*/) override { device::not_supported(); }
  void change_state(rdma::QueuePairState state, const rdma::MoveOptions& options) override;
  void attach(const rdma::Endpoint& group) override;
  void detach(const rdma::Endpoint& group) override;
  [[nodiscard]] void* native_handle() const noexcept override { return held_->queue_pair.get(); }

 private:
  void release_native() noexcept override;
  [[nodiscard]] bool live() const noexcept override { return state_ != State::error; }
  [[nodiscard]] Error failure_of(const Entry& entry) const noexcept override;

  void reset();
  // Each fills in the attributes of one move, and returns their mask.
  int to_init(ibv_qp_attr& attributes) const noexcept;
  int to_receive(ibv_qp_attr& attributes, const rdma::MoveOptions& options) const;
  int to_send(ibv_qp_attr& attributes, const rdma::MoveOptions& options) const noexcept;
  [[nodiscard]] std::vector<rdma::Endpoint>::iterator find_group(const rdma::Endpoint& group) noexcept;

  bool reads_ = false;
  Exit exit_;
  std::vector<rdma::Endpoint> groups_;
};

}  // namespace yonder::verbs
