#pragma once

#include "soft/setup/introduction.hpp"
#include "soft/setup/switchboard.hpp"

namespace yonder::soft {

/// Gets a wire for a queue pair that is connected by hand. Each side asks the other as soon as it knows it, and a
/// request waits at a queue pair that is not yet ready. As on a NIC, a peer that cannot be reached is an error only
/// once there is something to send. Callers hold the reactor's lock.
class Meeting {
 public:
  struct Caller {
    std::shared_ptr<Request> request;
    Introduction introduction;
  };

  Meeting(QueuePair& pair, Switchboard::Place place) noexcept;
  Meeting(const Meeting&) = delete;
  Meeting& operator=(const Meeting&) = delete;
  ~Meeting();

  /// The queue pair becomes ready to receive.
  void begin(const rdma::Endpoint& peer, const rdma::MoveOptions& options);
  /// A request waits for the wire.
  void urge(std::chrono::milliseconds timeout) noexcept;
  /// The queue pair stops or is reset.
  void end() noexcept;

  void on_request(Caller caller);
  /// These two come from inside the dialer, so they do not destroy it.
  void on_answer(std::unique_ptr<Wire> wire, Bytes private_data) noexcept;
  void on_dial_failed(const Error& error) noexcept;

 private:
  enum class Stage : std::uint8_t { closed, dialing, listening, met };
  /// More callers than one are strangers, or what is left of earlier attempts.
  static constexpr std::size_t most_callers = 8;

  void dial(Transport transport) noexcept;
  void hang_up() noexcept;
  void after_failure() noexcept;
  void on_deadline() noexcept;
  /// Rejects the caller unless it is the peer.
  bool is_peer(const Caller& caller) const noexcept;
  bool answer(const Caller& caller) noexcept;
  bool answer_waiting_caller() noexcept;
  void meet(std::unique_ptr<Wire> wire, Transport transport, const Introduction& theirs) noexcept;

  QueuePair& pair_;
  const std::shared_ptr<SharedPort> port_;
  Stage stage_ = Stage::closed;
  Introduction ours_;
  std::uint64_t their_lot_ = 0;
  rdma::Endpoint peer_;
  Tuning tuning_;
  std::vector<Caller> callers_;

  Transport dialed_{};
  std::unique_ptr<Dialer> dialer_;
  std::optional<Error> failure_;
  std::chrono::milliseconds timeout_{};
  Timer failure_timer_ = Timer::calling<&Meeting::after_failure>(this);
  Timer deadline_ = Timer::calling<&Meeting::on_deadline>(this);  ///< Pending while a request waits.
};

}  // namespace yonder::soft
