#pragma once

#include "base/ring_queue.hpp"
#include "soft/completion_queue.hpp"
#include "soft/memory_view.hpp"
#include "soft/wire.hpp"

namespace yonder::soft {

inline constexpr std::uint32_t max_request_size = 1U << 31;
inline constexpr std::uint32_t max_inline_size = 1024;

/// A posted send request. Requests are numbered in the order posted.
struct Work {
  std::uint64_t id;
  PieceList local;
  std::uint64_t remote_address;
  std::uint64_t operand;
  std::uint64_t compare;
  std::uint32_t remote_key;
  rdma::Opcode opcode;
  bool signalled;
  bool fenced;
  bool needs_proof;  ///< It completes on the peer's word, not when its bytes have left.
};

struct Receive {
  std::uint64_t id;
  PieceList local;
};

constexpr bool is_atomic(rdma::Opcode opcode) noexcept {
  return opcode == rdma::Opcode::fetch_add || opcode == rdma::Opcode::compare_swap;
}

/// The queues and the state machine, for any wire.
class QueuePair final : public device::QueuePair {
 public:
  QueuePair(std::shared_ptr<Reactor> reactor, const device::QueuePairSetup& setup);
  ~QueuePair() override;

  void connect(const rdma::ConnectOptions& options) override;
  void accept(const rdma::ConnectOptions& options) override;
  void disconnect() noexcept override;
  rdma::Posted post_send(std::span<const rdma::SendRequest> requests) noexcept override;
  rdma::Posted post_receive(std::span<const rdma::ReceiveRequest> requests) noexcept override;
  bool try_now(const rdma::SendRequest& request) noexcept override;
  rdma::Taken take_now(std::byte first, std::span<std::byte> into) noexcept override;
  bool bind(device::Window& window, device::Region& region, std::span<std::byte> slice, Access access,
            std::uint64_t id) override;
  bool invalidate(device::Window& window, std::uint64_t id) override;
  void allow_large_frames() noexcept override;
  [[nodiscard]] SocketAddress local_address() const noexcept override;

  // The rest is for wires, inside the gate.

  [[nodiscard]] Reactor& reactor() const noexcept { return *reactor_; }
  [[nodiscard]] ProtectionDomain& domain() const noexcept { return *domain_; }
  [[nodiscard]] MemoryView& memory() noexcept { return memory_; }
  [[nodiscard]] std::uint64_t number() const noexcept { return number_; }
  [[nodiscard]] bool ready() const noexcept { return state_ == State::ready; }
  void set_local_address(const SocketAddress& address) noexcept { local_ = address; }

  void establish(std::unique_ptr<Wire> wire, std::vector<std::byte> private_data) noexcept;
  void on_rejected(std::vector<std::byte> private_data) noexcept;
  /// Flushes both queues. The send request numbered `culprit` completes with the error's code instead.
  void stop(const Error& error, std::optional<std::uint64_t> culprit = {}) noexcept;
  /// The request's own memory is not registered.
  void stop_for_local_memory(std::optional<std::uint64_t> culprit) noexcept;
  void on_parted(std::optional<Error> error) noexcept;

  [[nodiscard]] const RingQueue<Work>& sends() const noexcept { return sends_; }
  /// Completes, in order, requests below `released` that need no proof or are below `proved`.
  void retire(std::uint64_t released, std::uint64_t proved) noexcept;

  /// The receive that the next Send fills. If there is none, the wait for one begins.
  Receive* await_receive() noexcept {
    if (!receives_.empty()) [[likely]]
      return &receives_.front();
    begin_waiting();
    return nullptr;
  }
  void complete_receive(std::uint32_t length, Errc status = Errc::ok) noexcept {
    complete(receive_completions_, {receives_.front().id, length, status, rdma::Opcode::receive, 0});
    receives_.pop();
  }

 private:
  enum class State : std::uint8_t { idle, connecting, ready, parting, stopped };

  void complete(Completer& queue, const rdma::Completion& completion) noexcept {
    // Stopping here would pull the queues from under the caller.
    if (!queue.push(completion)) [[unlikely]]
      reactor_->set_timer(overrun_timer_, {});
  }
  Errc enqueue(const rdma::SendRequest& request) noexcept;
  void flush(std::optional<std::uint64_t> culprit, Errc status) noexcept;
  void begin_waiting() noexcept;
  void on_timeout() noexcept;
  void on_overrun() noexcept;

  const std::shared_ptr<Reactor> reactor_;
  Gate& gate_;
  State state_ = State::idle;
  bool waiting_for_receive_ = false;
  const std::shared_ptr<ProtectionDomain> domain_;
  Completer send_completions_;
  Completer receive_completions_;
  const std::uint64_t number_;
  const std::uint64_t tag_;
  std::unique_ptr<Wire> wire_;
  RingQueue<Work> sends_;
  RingQueue<Receive> receives_;
  MemoryView memory_;
  std::unique_ptr<std::byte[]>
      send_lists_;  ///< For each send entry, its pieces, or one piece and the inlined bytes.
  std::size_t send_list_stride_;
  std::unique_ptr<std::byte[]> receive_lists_;

  const std::shared_ptr<Link> link_;
  std::unique_ptr<Dialer> dialer_;
  SocketAddress local_;
  std::chrono::milliseconds connect_timeout_{};
  Timer timer_ = Timer::calling<&QueuePair::on_timeout>(this);  ///< For connecting, then for a receive.
  Timer overrun_timer_ = Timer::calling<&QueuePair::on_overrun>(this);
  Notice began_;
  Notice ended_;
};

}  // namespace yonder::soft
