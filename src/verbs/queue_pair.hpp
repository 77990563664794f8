#pragma once

#include "device/proof_target.hpp"
#include "verbs/completion_queue.hpp"
#include "verbs/engine.hpp"
#include "verbs/memory.hpp"
#include "verbs/shared_receive_queue.hpp"

namespace yonder::verbs {

class Chain;

/// What a queue pair holds in the kernel. An iWARP connect cannot be called off, and freeing any of this waits for
/// its end, so another thread may come to own it.
struct NativePair : Trouble {
  std::shared_ptr<ProtectionDomain> domain;
  std::shared_ptr<NativeQueue> sends;
  std::shared_ptr<NativeQueue> receives;
  std::shared_ptr<NativeSharedQueue> shared;
  std::atomic<int> connect_error = 0;  ///< An errno; ordered as Trouble::event.
  std::vector<std::byte> private_data;
  std::unique_ptr<Identifier> identifier;
  Handle<ibv_qp, ibv_destroy_qp> queue_pair;
};

/// All of a queue pair but the way that it finds its peer: for that, see `LinkedPair` and `ManualPair`. Its
/// requests are in post.cpp and bind.cpp.
class QueuePair : public device::QueuePair, public Hook<Engine>, protected Client, private device::DataPath {
 public:
  ~QueuePair() override;

  void disconnect() noexcept final;
  rdma::Posted post_send(std::span<const rdma::SendRequest> requests) noexcept final;
  rdma::Posted post_receive(std::span<const rdma::ReceiveRequest> requests) noexcept final;
  device::DataPath* data_path() noexcept final { return this; }
  bool bind(device::Window& window, device::Region& region, std::span<std::byte> slice, Access access,
            std::uint64_t id) final;
  bool invalidate(device::Window& window, std::uint64_t id) final;
  [[nodiscard]] SocketAddress local_address() const noexcept final { return local_; }
  [[nodiscard]] rdma::QueuePairStatus status() const final;
  [[nodiscard]] void* native_handle() const noexcept override { return native_; }

  /// A request has failed on the device. It may correct the entry's status.
  void note_failure(Entry& entry) noexcept;
  void stop_for_failure() noexcept;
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
  bool atomics_;
  bool unproven_ = false;  ///< iWARP: a Write has been posted that no Read follows yet.
  std::uint8_t reads_out_ = 0;
  std::uint8_t port_ = 0;
  std::uint32_t request_size_;
  std::optional<WorkQueue> sends_;
  std::optional<WorkQueue> receives_;  ///< Of depth 0 beside a shared one.

  std::shared_ptr<ProtectionDomain> domain_;
  std::shared_ptr<SharedReceiveQueue> shared_;
  /// iWARP: one byte that our proofs land in, and that on siw the peer reads and greets.
  std::shared_ptr<device::Region> proof_byte_;
  std::optional<device::ProofTarget> proof_target_;
  std::shared_ptr<NativePair> held_;
  std::optional<Error> failure_;  ///< The first cause that the device gave.
  rdma::QueuePairStatus facts_;   ///< All but the state.
  SocketAddress local_;

 private:
  void fail(const Error& error) noexcept final { stop(error); }
  void suffer(const Damage& damage, const Error& error) noexcept final;
  device::Submitted submit(std::span<const device::Step> steps, std::uint64_t first_id) noexcept final;
  void create_native(const rdma::QueueLimits& wanted);

  /// Whether it is a Send, Write or Read of one piece that needs no lock and no adapting. Alone, it skips the
  /// chain.
  [[nodiscard]] bool is_plain(const rdma::SendRequest& request) const noexcept;
  [[gnu::noinline]] rdma::Posted post_chain(std::span<const rdma::SendRequest> requests) noexcept;
  Errc append(Chain& chain, const rdma::SendRequest& request) noexcept;
  Errc extend(ibv_send_wr& native, const rdma::SendRequest& request, std::uint64_t size) const noexcept;
  Errc adapt(Chain& chain, const rdma::SendRequest& request) noexcept;
  void open_sinks(std::span<ibv_sge> pieces);
  void fill_empty_read(Chain& chain) const noexcept;
  void submit(Chain& chain) noexcept;
  void check_room() const;
  [[nodiscard]] int post_local(ibv_send_wr& request, std::uint64_t id, rdma::Opcode opcode) noexcept;
  void post_failed(std::string_view call, int error) noexcept;

  std::uint32_t unreported_ = 0;  ///< Steps since the last signalled one.
  BoundWindows windows_;          ///< Guarded by the domain's mutex.
};

}  // namespace yonder::verbs
