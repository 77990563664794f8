#pragma once

#include "device/proof_target.hpp"
#include "verbs/completion_queue.hpp"
#include "verbs/engine.hpp"
#include "verbs/memory.hpp"

namespace yonder::verbs {

class Chain;

/// What a queue pair holds in the kernel. An iWARP connect cannot be called off, and freeing any of this waits for
/// its end, so another thread may come to own it.
struct Endpoint : Trouble {
  std::shared_ptr<ProtectionDomain> domain;
  std::shared_ptr<NativeQueue> sends;
  std::shared_ptr<NativeQueue> receives;
  std::atomic<int> connect_error = 0;  ///< An errno; ordered as Trouble::event.
  std::vector<std::byte> private_data;
  std::unique_ptr<Identifier> identifier;
  Handle<ibv_qp, ibv_destroy_qp> queue_pair;
};

/// Its life is in queue_pair.cpp, its handshake in handshake.cpp and waits.cpp, and its requests in post.cpp and
/// bind.cpp.
class QueuePair final : public device::QueuePair, public Hook<Engine>, private Client {
 public:
  QueuePair(std::shared_ptr<Engine> owner, const device::QueuePairSetup& setup);
  ~QueuePair() override;

  void connect(const rdma::ConnectOptions& options) override;
  void accept(const rdma::ConnectOptions& options) override;
  void disconnect() noexcept override;
  rdma::Posted post_send(std::span<const rdma::SendRequest> requests) noexcept override;
  rdma::Posted post_receive(std::span<const rdma::ReceiveRequest> requests) noexcept override;
  bool bind(device::Window& window, device::Region& region, std::span<std::byte> slice, Access access,
            std::uint64_t id) override;
  bool invalidate(device::Window& window, std::uint64_t id) override;
  [[nodiscard]] SocketAddress local_address() const noexcept override { return local_; }

  /// A request has failed on the device. It may correct the entry's status.
  void note_failure(Entry& entry) noexcept;
  void stop_for_failure() noexcept;
  /// Null once stopped.
  [[nodiscard]] ibv_qp* native() const noexcept { return native_; }

 private:
  enum class State : std::uint8_t { idle, connecting, accepting, established, stopped };

  void handle(ManagerEvent& event) override;
  void fail(const Error& error) noexcept override { stop(error); }
  void expire() noexcept override;
  void inspect() noexcept override;
  void suffer(const Damage& damage, const Error& error) noexcept override;

  void create_native(const rdma::QueueLimits& wanted);
  /// Ends all access, then flushes, then reports. The caller sees to `Engine::stop_failed`.
  void stop(const Error& cause, std::vector<std::byte> private_data = {}) noexcept;
  void release_native() noexcept;
  [[nodiscard]] Error ended_by_peer() const noexcept;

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
  void await_last_answers() noexcept;
  /// Sets a time-out twice as long as the last one, unless that exceeds `longest`.
  bool pause_longer(std::chrono::milliseconds longest) noexcept;
  void time_out() noexcept;

  Errc append(Chain& chain, const rdma::SendRequest& request) noexcept;
  Errc adapt(Chain& chain, const rdma::SendRequest& request) noexcept;
  void open_sinks(std::span<ibv_sge> pieces);
  void fill_empty_read(Chain& chain) const noexcept;
  [[nodiscard]] bool registered(const ibv_sge& piece) const noexcept;
  /// The piece to blame if the request fails without a cause.
  [[nodiscard]] ibv_sge suspect_among(std::span<const ibv_sge> pieces) const noexcept;
  void submit(Chain& chain) noexcept;
  void check_room() const;
  [[nodiscard]] int post_local(ibv_send_wr& request, std::uint64_t id, rdma::Opcode opcode) noexcept;
  void post_failed(std::string_view call, int error) noexcept;

  ibv_qp* native_ = nullptr;
  State state_ = State::idle;
  Traits traits_;
  bool atomics_;
  bool unproven_ = false;  ///< iWARP: a Write has been posted that no Read follows yet.
  std::uint32_t request_size_;
  std::optional<WorkQueue> sends_;
  std::optional<WorkQueue> receives_;

  std::shared_ptr<ProtectionDomain> domain_;
  /// iWARP: one byte that our proofs land in, and that on siw the peer reads and greets.
  std::shared_ptr<device::Region> proof_byte_;
  std::optional<device::ProofTarget> proof_target_;
  std::shared_ptr<Endpoint> endpoint_;
  BoundWindows windows_;          ///< Guarded by the domain's mutex.
  std::optional<Error> failure_;  ///< The first cause that the device gave.

  bool incoming_ = false;
  bool connect_pending_ = false;  ///< The kernel has not yet answered an iWARP connect.
  std::uint8_t port_ = 0;
  std::uint8_t reads_out_ = 0;
  std::uint8_t reads_in_ = 0;
  std::optional<std::uint32_t> gid_;
  Tuning tuning_;
  SocketAddress local_;
  std::chrono::milliseconds timeout_{};
  Clock::time_point began_;
  std::chrono::milliseconds pause_{};
  bool peer_left_ = false;
};

}  // namespace yonder::verbs
