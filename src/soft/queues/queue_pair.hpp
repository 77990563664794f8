#pragma once

#include "soft/queues/completion_queue.hpp"
#include "soft/queues/shared_receive_queue.hpp"
#include "soft/queues/wire.hpp"
#include "soft/queues/work.hpp"
#include "soft/setup/manual_hello.hpp"
#include "soft/setup/number_allocator.hpp"

namespace yonder::soft {

namespace udp {
class Wire;
}

/// The queues and the state machine, for any wire. The parts are in queue_pair.cpp (its life), posting.cpp and
/// by_hand.cpp.
class QueuePair final : public device::QueuePair, public Hook<SharedReceiveQueue> {
 public:
  QueuePair(std::shared_ptr<Reactor> reactor, std::shared_ptr<NumberAllocator> numbers,
            const device::QueuePairSetup& setup);
  ~QueuePair() override;

  void connect(const rdma::ConnectOptions& options) override;
  void accept(const rdma::ConnectOptions& options) override;
  void disconnect() noexcept override;
  rdma::Posted post_send(std::span<const rdma::SendRequest> requests) noexcept override;
  rdma::Posted post_receive(std::span<const rdma::ReceiveRequest> requests) noexcept override;
  device::DataPath* data_path() noexcept override;
  bool bind(device::Window& window, device::Region& region, std::span<std::byte> slice, Access access,
            std::uint64_t id) override;
  bool invalidate(device::Window& window, std::uint64_t id) override;
  void assume_soft_peer() noexcept override;
  [[nodiscard]] device::Traffic traffic() const noexcept override;
  [[nodiscard]] SocketAddress local_address() const noexcept override;
  [[nodiscard]] Transport current_transport() const noexcept override;

  void change_state(rdma::QueuePairState to, const rdma::MoveOptions& options) override;
  [[nodiscard]] rdma::QueuePairStatus status() const override;
  void take_link(const std::shared_ptr<device::Link>& link) override;
  void attach(const rdma::Endpoint& group) override;
  void detach(const rdma::Endpoint& group) override;

  // The rest is for wires, under the biased lock.

  [[nodiscard]] Reactor& reactor() const noexcept { return *reactor_; }
  [[nodiscard]] ProtectionDomain& domain() const noexcept { return *domain_; }
  [[nodiscard]] MemoryView& memory() noexcept { return memory_; }
  /// What windows are bound to. Unlike its number, it never comes again.
  [[nodiscard]] std::uint64_t serial() const noexcept { return serial_; }
  [[nodiscard]] bool ready() const noexcept { return state_ == State::ready; }
  [[nodiscard]] std::uint32_t queue_key() const noexcept { return by_hand_.queue_key; }
  void set_local_address(const SocketAddress& address) noexcept {
    if (link_) local_ = address;
  }

  /// How a dialer ends.
  void establish(std::unique_ptr<Wire> wire, std::vector<std::byte> private_data) noexcept;
  void on_rejected(std::vector<std::byte> private_data) noexcept;
  void on_dial_failed(const Error& error) noexcept;
  void on_connected_by_hand(std::unique_ptr<Wire> wire, Transport by, const ManualHello& theirs) noexcept;
  void fail_first_request(const Error& cause) noexcept;

  /// Closes the wire, and flushes both queues. The send request numbered `culprit` completes with the error's code
  /// instead. A queue pair without a link that has only lost its peer flushes nothing until it has to send.
  void stop(const Error& error, std::optional<std::uint64_t> culprit = {}) noexcept;
  /// The request's own memory is not registered.
  void stop_for_local_memory(std::optional<std::uint64_t> culprit) noexcept;
  void on_parted(std::optional<Error> error) noexcept;

  /// Queues the steps that a wire could not finish within `submit`, and gives their number.
  [[gnu::noinline]] std::uint32_t post_steps(std::span<const device::Step> steps, std::uint64_t first_id) noexcept;
  [[nodiscard]] const RingQueue<Work>& sends() const noexcept { return sends_; }
  /// Completes, in order, requests below `released` that need no proof or are below `proved`.
  void retire(std::uint64_t released, std::uint64_t proved) noexcept;

  [[nodiscard]] bool receives_polled() const noexcept { return receive_completions_.all_polled(); }
  /// The receive that the next Send fills. If there is none, the wait for one begins.
  Receive* await_receive() noexcept {
    if (!receives_.empty()) [[likely]]
      return &receives_.front();
    return look_further();
  }
  /// The wait has run out, and the type is not reliable: messages are dropped until there is a receive again.
  [[nodiscard]] bool drops_unreceived() const noexcept { return waiting_ == Waiting::in_vain; }
  void drop(std::uint64_t rdma::Drops::* reason) noexcept {
    ++(drops_.*reason);
    marks_.reset();
  }
  /// Those of the message that is coming in.
  [[nodiscard]] bool has_marks() const noexcept { return marks_.has_value(); }
  Marks& marks() noexcept { return marks_ ? *marks_ : marks_.emplace(); }
  void complete_receive(std::uint32_t length, Errc status = Errc::ok) noexcept {
    if (marks_) [[unlikely]]
      return complete_marked_receive(length, status);
    complete(receive_completions_, completion(receives_.front().id, length, status, rdma::Opcode::receive));
    receives_.pop();
  }
  void on_shared_receive_posted() noexcept;

 private:
  /// `deserted`: without a link, the wire has ended while there was nothing to send.
  enum class State : std::uint8_t { idle, connecting, deserted, ready, parting, stopped };
  enum class Waiting : std::uint8_t { no, for_receive, in_vain };

  struct ByHand {
    rdma::QueuePairState phase = rdma::QueuePairState::reset;
    std::uint32_t psn = 0;
    std::uint32_t queue_key = 0;
    bool confirms_sends = false;
    std::chrono::milliseconds timeout{};
    std::optional<rdma::Endpoint> peer{};
    std::uint32_t expected_psn = 0;  ///< This and the next are the peer's word.
    Access peer_allows = Access::read | Access::write | Access::atomic;
    std::optional<Error> desertion{};
  };

  /// What a connect keeps if it may try again.
  struct Redial {
    std::vector<std::byte> private_data;
    std::uint32_t reads_in_flight;
    bool alternates;  ///< Between shm and iwarp.
    Clock::time_point last_chance;
  };

  // queue_pair.cpp
  static std::uint64_t next_serial() noexcept;
  void adopt(const std::shared_ptr<device::Link>& link) noexcept;
  [[nodiscard]] const rdma::RouteOptions& route_options() const noexcept;
  void dial(const rdma::ConnectOptions& options) noexcept;
  void dial_again() noexcept;
  void halt(const Error& error, std::optional<std::uint64_t> culprit = {}) noexcept;
  /// Ends all traffic and waits. Returns as `Wire::close` does. The caller sets the state.
  bool let_go() noexcept;
  void on_timeout() noexcept;
  void on_overrun() noexcept;

  // posting.cpp
  [[nodiscard]] rdma::Completion completion(std::uint64_t id, std::uint32_t length, Errc status,
                                            rdma::Opcode opcode) const noexcept {
    return {id, length, status, opcode, 0, queue_pair_number, 0, 0, 0, 0, 0, false, false};
  }
  void complete(Completer& queue, const rdma::Completion& completion, bool solicited = false) noexcept {
    // Stopping here would pull the queues from under the caller.
    if (!queue.push(completion, solicited)) [[unlikely]]
      reactor_->set_timer(overrun_timer_, {});
  }
  Errc enqueue(const rdma::SendRequest& request) noexcept;
  [[gnu::noinline]] rdma::Posted post_with_care(std::span<const rdma::SendRequest> requests) noexcept;
  void flush(std::optional<std::uint64_t> culprit, Errc status) noexcept;
  [[gnu::noinline]] Receive* look_further() noexcept;
  void end_waiting() noexcept;
  [[gnu::noinline]] void complete_marked_receive(std::uint32_t length, Errc status) noexcept;

  // by_hand.cpp
  void take_number(const device::QueuePairSetup& setup);
  void open_datagram_wire(const Egress& egress);
  [[nodiscard]] udp::Wire& datagrams() const noexcept;
  void become_ready_to_receive(const rdma::MoveOptions& options);
  void reset() noexcept;
  void update_plain() noexcept;
  /// What `plain_` spares: the checks of a request before it is queued, and the fate of those from `first` on.
  Errc vet(const rdma::SendRequest& request) noexcept;
  void dispatch(std::uint64_t first) noexcept;
  void desert(const Error& cause) noexcept;
  void give_up_sends() noexcept;
  void fail_as_deserted() noexcept;

  const std::shared_ptr<Reactor> reactor_;
  BiasedLock& lock_;
  State state_ = State::idle;
  bool plain_ = false;  ///< It is reliable and ready, and requests go to the wire as they are.
  Waiting waiting_ = Waiting::no;
  std::optional<Marks> marks_;
  const std::shared_ptr<ProtectionDomain> domain_;
  const std::shared_ptr<SharedReceiveQueue> shared_receives_;
  Completer send_completions_;
  Completer receive_completions_;
  std::uint64_t serial_;
  const std::uint64_t tag_;
  std::unique_ptr<Wire> wire_;
  RingQueue<Work> sends_;
  ReceiveRing receives_;  ///< With a shared queue, the one that it has taken.
  MemoryView memory_;
  /// For each send entry, its pieces, or one piece and the inlined bytes.
  std::unique_ptr<std::byte[]> send_lists_;
  std::size_t send_list_stride_;

  const std::shared_ptr<NumberAllocator> numbers_;
  std::optional<NumberAllocator::Number> number_;
  std::shared_ptr<Link> link_;
  std::unique_ptr<Dialer> dialer_;
  std::unique_ptr<ManualConnector> connector_;  ///< For the connected types, without a link.
  ByHand by_hand_;
  rdma::Drops drops_;
  SocketAddress local_;
  std::chrono::milliseconds connect_timeout_{};
  std::optional<std::chrono::milliseconds> receive_wait_;
  Timer timer_ = Timer::calling<&QueuePair::on_timeout>(this);  ///< For connecting, a receive or a lost peer.
  Timer overrun_timer_ = Timer::calling<&QueuePair::on_overrun>(this);
  std::optional<Redial> redial_;
  Timer redial_timer_ = Timer::calling<&QueuePair::dial_again>(this);
  PendingEvent began_;
  PendingEvent ended_;
};

}  // namespace yonder::soft
