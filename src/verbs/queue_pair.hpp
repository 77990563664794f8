#pragma once

#include "verbs/completion_queue.hpp"
#include "verbs/engine.hpp"
#include "verbs/memory.hpp"
#include "verbs/native_pair.hpp"
#include "verbs/send_queue.hpp"
#include "verbs/shared_receive_queue.hpp"

namespace yonder::verbs {

/// All of a queue pair but the way that it finds its peer: for that, see `LinkedPair` and `ManualPair`.
class QueuePair : public device::QueuePair, public Hook<Engine>, protected Client {
 public:
  ~QueuePair() override;

  void disconnect() noexcept final;
  rdma::Posted post_send(std::span<const rdma::SendRequest> requests) noexcept final;
  rdma::Posted post_receive(std::span<const rdma::ReceiveRequest> requests) noexcept final;
  device::DataPath* data_path() noexcept final { return &*sends_; }
  bool bind(device::Window& window, device::Region& region, std::span<std::byte> slice, Access access,
            std::uint64_t id) final;
  bool invalidate(device::Window& window, std::uint64_t id) final;
  [[nodiscard]] SocketAddress local_address() const noexcept final { return local_; }
  [[nodiscard]] rdma::QueuePairStatus status() const final;
  [[nodiscard]] void* native_handle() const noexcept override { return native_; }

  /// A request has failed on the device. It may correct the entry's status.
  void note_failure(Entry& entry) noexcept;
  void stop_for_failure() noexcept;
  /// Some of a chain may be posted, without the tail that would report on it. So all is flushed.
  [[gnu::cold]] void post_failed(std::string_view call, int error) noexcept;
  [[nodiscard]] auto lock_engine() const noexcept { return engine().lock(); }
  [[nodiscard]] SharedReceiveQueue& shared_receives() const noexcept { return *shared_; }

 protected:
  using State = rdma::QueuePairState;

  QueuePair(std::shared_ptr<Engine> owner, const device::QueuePairSetup& setup);

  /// Ends all access by the device, takes its last completions, and clears `native_`.
  virtual void release_native() noexcept = 0;
  /// Whether a failure stops it at once. During a handshake, the connection manager has the last word.
  [[nodiscard]] virtual bool live() const noexcept = 0;
  [[nodiscard]] virtual Error failure_of(const Entry& entry) const noexcept;
  void inspect() noexcept override;

  /// Ends all access, then flushes, then reports. The caller sees to `Engine::stop_failed`.
  void stop(const Error& cause, std::vector<std::byte> private_data = {}) noexcept;
  /// A destructor calls it first, with the engine's lock.
  void retire() noexcept;
  bool set_native_state(ibv_qp_state state) const noexcept;
  /// After the move to error: closes the windows and collects. mlx5 drops the completions of a queue pair that is
  /// destroyed or reset, while rxe goes on making them until then; so collect again afterwards.
  void drain() noexcept;
  void collect() noexcept;
  [[nodiscard]] Error ended_by_peer() const noexcept;

  ibv_qp* native_ = nullptr;  ///< Null in the error state.
  State state_ = State::reset;
  Traits traits_;
  std::uint8_t port_ = 0;
  std::optional<SendQueue> sends_;
  std::optional<WorkQueue> receives_;  ///< Of depth 0 beside a shared one.

  std::shared_ptr<ProtectionDomain> domain_;
  std::shared_ptr<SharedReceiveQueue> shared_;
  std::shared_ptr<NativePair> held_;
  std::optional<Error> failure_;  ///< The first cause that the device gave.
  rdma::QueuePairStatus facts_;   ///< All but the state.
  SocketAddress local_;

 private:
  void fail(const Error& error) noexcept final { stop(error); }
  void on_fault(const Fault& fault, const Error& error) noexcept final;
  void check_room() const;

  BoundWindows windows_;  ///< Guarded by the domain's mutex.
};

}  // namespace yonder::verbs
