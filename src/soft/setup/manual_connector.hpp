#pragma once

#include "soft/setup/manual_hello.hpp"
#include "soft/setup/number_allocator.hpp"

namespace yonder::soft {

class ManualQueuePair;

/// Gets a wire for a queue pair that is connected by hand. Each side asks the other as soon as it knows it, and a
/// request waits at a queue pair that is not yet ready. As on a NIC, a peer that cannot be reached is an error only
/// once there is something to send. Callers hold the reactor's lock.
class ManualConnector {
 public:
  struct Incoming {
    std::shared_ptr<Request> request;
    ManualHello hello;
  };

  ManualConnector(ManualQueuePair& pair, NumberAllocator::Slot slot) noexcept;
  ManualConnector(const ManualConnector&) = delete;
  ManualConnector& operator=(const ManualConnector&) = delete;
  ~ManualConnector();

  /// The queue pair becomes ready to receive.
  void begin(const rdma::Endpoint& peer, const rdma::MoveOptions& options);
  /// A request waits for the wire.
  void require_within(std::chrono::milliseconds timeout) noexcept;
  /// The queue pair stops or is reset.
  void end() noexcept;

  void on_request(Incoming incoming);
  /// These two come from inside the dialer, so they do not destroy it.
  void on_answer(std::unique_ptr<Wire> wire, Bytes private_data) noexcept;
  void on_dial_failed(const Error& error) noexcept;

 private:
  enum class Stage : std::uint8_t { closed, dialing, listening, established };
  /// More than one are from other queue pairs, or are left from earlier attempts.
  static constexpr std::size_t most_pending = 8;

  void dial(Transport transport) noexcept;
  void close_dialer() noexcept;
  void after_failure() noexcept;
  void on_deadline() noexcept;
  /// Rejects the request unless it is from the peer.
  bool is_peer(const Incoming& incoming) const noexcept;
  bool accept(const Incoming& incoming) noexcept;
  bool accept_pending() noexcept;
  void establish(std::unique_ptr<Wire> wire, Transport transport, const ManualHello& theirs) noexcept;

  ManualQueuePair& pair_;
  const std::shared_ptr<SharedPort> port_;
  Stage stage_ = Stage::closed;
  ManualHello ours_;
  std::uint64_t their_tie_breaker_ = 0;
  rdma::Endpoint peer_;
  Tuning tuning_;
  std::vector<Incoming> pending_;

  Transport dialed_{};
  std::unique_ptr<Dialer> dialer_;
  std::optional<Error> failure_;
  std::chrono::milliseconds timeout_{};
  Timer failure_timer_ = Timer::calling<&ManualConnector::after_failure>(this);
  Timer deadline_ = Timer::calling<&ManualConnector::on_deadline>(this);  ///< Pending while a request waits.
};

}  // namespace yonder::soft
