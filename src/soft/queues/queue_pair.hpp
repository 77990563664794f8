#pragma once

#include "soft/queues/inbound_stream.hpp"
#include "soft/queues/work_queues.hpp"
#include "soft/setup/number_allocator.hpp"

namespace yonder::soft {

/// A queue pair's life on any wire: connecting through its link, carrying requests, and stopping.
class QueuePair : public WorkQueues, private device::StreamReader {
 public:
  QueuePair(std::shared_ptr<Reactor> reactor, std::shared_ptr<NumberAllocator> numbers,
            const device::QueuePairSetup& setup);
  ~QueuePair() override;

  void connect(const rdma::ConnectOptions& options) final;
  void accept(const rdma::ConnectOptions& options) final;
  void disconnect() noexcept final;
  rdma::Posted post_send(std::span<const rdma::SendRequest> requests) noexcept final;
  rdma::Posted post_receive(std::span<const rdma::ReceiveRequest> requests) noexcept final;
  device::DataPath* data_path() noexcept final;
  device::StreamReader* open_stream(const device::StreamSetup& setup) final;
  bool bind(device::Window& window, device::Region& region, std::span<std::byte> slice, Access access,
            std::uint64_t id) final;
  bool invalidate(device::Window& window, std::uint64_t id) final;
  void assume_soft_peer() noexcept final;
  [[nodiscard]] device::Traffic traffic() const noexcept final;
  [[nodiscard]] SocketAddress local_address() const noexcept final;
  [[nodiscard]] Transport current_transport() const noexcept final;
  [[nodiscard]] rdma::QueuePairStatus status() const final;

  // The rest is for wires and dialers, under the biased lock.

  [[nodiscard]] ProtectionDomain& domain() const noexcept { return *domain_; }
  [[nodiscard]] MemoryView& memory() noexcept { return memory_; }
  /// Null unless it has been opened.
  [[nodiscard]] InboundStream* stream() noexcept { return stream_ ? &*stream_ : nullptr; }
  /// What windows are bound to. Unlike the queue pair's number, it is never reused.
  [[nodiscard]] std::uint64_t serial() const noexcept { return serial_; }
  [[nodiscard]] bool ready() const noexcept { return state_ == State::ready; }
  /// Null for none.
  [[nodiscard]] const SharedKeys& keys() const noexcept { return keys_; }
  void set_local_address(const SocketAddress& address) noexcept {
    if (link_) local_ = address;
  }

  /// A dialer ends with one of these three.
  virtual void establish(std::unique_ptr<Wire> wire, std::vector<std::byte> private_data) noexcept;
  virtual void on_rejected(std::vector<std::byte> private_data) noexcept;
  virtual void on_dial_failed(const Error& error) noexcept;

  /// Closes the wire, and flushes both queues. The send request numbered `culprit` completes with the error's code
  /// instead.
  virtual void stop(const Error& error, std::optional<std::uint64_t> culprit) noexcept;
  void stop(const Error& error) noexcept { stop(error, {}); }
  /// The request's own memory is not registered.
  void stop_for_local_memory(std::optional<std::uint64_t> culprit) noexcept { stop(bad_local_memory(), culprit); }
  /// The lingering close after a `disconnect` has ended.
  void on_closed(std::optional<Error> error) noexcept;

  /// Queues the steps that a wire could not finish within `submit`, and gives their number.
  [[gnu::noinline]] std::uint32_t post_steps(std::span<const device::Step> steps, std::uint64_t first_id) noexcept;

 protected:
  /// Only a `ManualQueuePair` has `reset`, and `peer_gone`: its wire has ended, and no request has failed yet.
  enum class State : std::uint8_t { reset, idle, connecting, peer_gone, ready, closing, stopped };

  void set_link(const std::shared_ptr<device::Link>& link) noexcept;
  /// Ends all traffic and waits. Returns as `Wire::close` does. The caller sets the state.
  virtual bool close_wire() noexcept;
  /// Drops the requests, and ends the binding of all windows.
  void reset() noexcept;
  /// Takes the queue pair out of the reactor. A destructor does that first, under the lock.
  void leave_reactor() noexcept;
  /// Off the fast path, a request is checked before it is queued, and those from `first` on are then dispatched.
  virtual Errc check(const rdma::SendRequest& request) noexcept;
  virtual void dispatch(std::uint64_t first) noexcept;
  virtual void add_to(rdma::QueuePairStatus& /*status*/) const {}

  BiasedLock& lock_;
  State state_ = State::idle;
  bool fast_path_ = false;  ///< It is reliable and ready, and requests go to the wire as they are.
  const std::shared_ptr<NumberAllocator> numbers_;
  std::optional<NumberAllocator::Number> number_;
  std::shared_ptr<Link> link_;
  SocketAddress local_;
  SharedKeys keys_;

 private:
  /// What a connect keeps if it may try again.
  struct Redial {
    std::vector<std::byte> private_data;
    std::uint32_t reads_in_flight;
    bool alternates;  ///< Between shm and iwarp.
    Clock::time_point last_chance;
  };

  [[nodiscard]] const rdma::RouteOptions& route_options() const noexcept;
  void dial(const rdma::ConnectOptions& options) noexcept;
  void dial_again() noexcept;
  void on_connect_timeout() noexcept;
  bool read_stream(const rdma::Piece& into) noexcept final;
  std::uint32_t withdraw_read() noexcept final;
  void on_overrun() noexcept final { QueuePair::stop(CompletionQueue::overrun_error(), {}); }
  void invalidate_for_peer(std::uint32_t key) noexcept final { domain_->invalidate_for_peer(key); }

  const std::shared_ptr<ProtectionDomain> domain_;
  std::uint64_t serial_;
  const std::uint64_t tag_;
  MemoryView memory_;
  std::optional<InboundStream> stream_;
  bool inside_read_stream_ = false;

  std::unique_ptr<Dialer> dialer_;
  std::chrono::milliseconds connect_timeout_{};
  Timer connect_timer_ = Timer::calling<&QueuePair::on_connect_timeout>(this);
  std::optional<Redial> redial_;
  Timer redial_timer_ = Timer::calling<&QueuePair::dial_again>(this);
  PendingEvent began_;
  PendingEvent ended_;
};

}  // namespace yonder::soft
