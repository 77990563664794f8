#pragma once

#include "connection/loop/context_state.hpp"
#include "connection/protocol/keepalive.hpp"
#include "connection/receive/inbox.hpp"
#include "connection/send/outbox.hpp"
#include "connection/setup/settings.hpp"
#include "connection/statistics/tally.hpp"

namespace yonder::detail {

/// Whoever waits for a handshake. It is told once, unless it destroys the connection first.
class Opener {
 public:
  virtual void on_opened(ConnectionState& connection) noexcept = 0;
  virtual void on_open_failed(ConnectionState& connection, const Error& error) noexcept = 0;

 protected:
  ~Opener() = default;
};

/// What a peer's request holds: its link and private data, and its place among a listener's connections.
struct RequestState {
  rdma::Link link;
  std::optional<managed::Greeting> greeting;
  std::vector<std::byte> private_data;
  std::shared_ptr<const Settings> settings;
  std::shared_ptr<DomainState> domain;
  std::shared_ptr<void> admission;
  std::chrono::milliseconds timeout;
  std::uint32_t shared_receives;
};

/// One connection, from its handshake to its end. Its handle, its operations and, until it ends, its context count
/// references to it. The parts are in connection_open.cpp and connection_end.cpp.
class ConnectionState final : public Recipient, private Runnable {
 public:
  /// In a work request's id, below the tag.
  static constexpr std::uint64_t receive_flag = std::uint64_t{1} << (Dispatcher::own_bits - 1);

  static std::uint32_t slot_of(const rdma::Completion& receive) noexcept {
    return static_cast<std::uint32_t>(receive.id % receive_flag);
  }

  /// Both start the handshake. If they throw, a request is rejected with the reason.
  static Connection connect(ContextState& context, const Settings& settings, rdma::Link link,
                            std::chrono::milliseconds timeout, Opener& opener);
  static Connection accept(ContextState& context, RequestState& request, Bytes private_data, Opener& opener);

  void retain() noexcept { ++references_; }
  void release() noexcept {
    if (--references_ == 0) [[unlikely]]
      destroy();
  }
  /// The handle is being destroyed.
  void abandon() noexcept;

  [[nodiscard]] bool managed() const noexcept { return settings.mode == Mode::managed; }
  [[nodiscard]] State state() const noexcept { return state_; }
  [[nodiscard]] bool ended() const noexcept { return state_ >= State::closed; }
  [[nodiscard]] std::uint64_t tag() const noexcept { return tag_; }
  /// Until the connection has ended.
  [[nodiscard]] rdma::QueuePair& pair() noexcept { return *pair_; }
  [[nodiscard]] rdma::Traffic traffic() noexcept { return pair_ ? rdma::traffic_of(*pair_) : rdma::Traffic(); }
  [[nodiscard]] Buffer allocate(std::size_t size) const { return domain->pool.allocate(size, 64, domain); }

  [[nodiscard]] bool takes(const Transfer& transfer) const noexcept {
    return !stopping_ && (state_ == State::connected || transfer.internal);
  }
  /// Why it takes no new operation.
  [[nodiscard]] Error refusal() const noexcept;
  /// How it ended, or will end.
  [[nodiscard]] Result<> outcome() const noexcept;

  void close() noexcept;
  void wait_for_end(OperationState& waiter) noexcept;
  /// Stops the queue pair. The connection ends from the loop, once that has given back every buffer.
  void fail(const Error& cause) noexcept;
  void fail_for(Transfer& culprit, const Error& cause) noexcept;
  /// Ends it within the call. Not from inside the outbox or the inbox.
  void stop_now(const Error& cause) noexcept;

  void on_failed_request(const rdma::Completion& completion) noexcept;
  void on_peer_end() noexcept;
  void on_outbox_progress() noexcept {
    if (state_ != State::connected) [[unlikely]]
      continue_closing();
  }
  /// An internal read has ended inside the outbox.
  void defer(Transfer& transfer) noexcept;

  void on_event(rdma::Event& event) noexcept override;
  void on_completion(const rdma::Completion& completion) noexcept override;
  [[nodiscard]] bool owes_last_word() const noexcept override;
  void on_context_end() noexcept override;

  /// Tells an operation's callback or coroutine, and counts the time that takes.
  void tell_timed(OperationState& operation) noexcept;

  void set_state_callback(Function<State> callback);
  void set_end_callback(Function<const Result<>&> callback);

  ContextState& context;
  const std::shared_ptr<DomainState> domain;
  const DeviceUse& device;
  const ConnectionOptions settings;
  const Capabilities capabilities;
  const Transport transport;
  std::uint32_t send_depth = 0;
  std::size_t peer_device = 0;
  std::uint64_t max_message_size = 0;
  Tally statistics{context};
  Outbox outbox{*this};
  Inbox inbox{*this};

  std::string name;  ///< The peer's address, for messages.
  std::string reason;
  SocketAddress local_address;
  SocketAddress peer_address;
  std::vector<std::byte> private_data;
  std::any user_data;

 private:
  ConnectionState(ContextState& owner, const Settings& given, const rdma::Link& link, Opener& opener);
  ~ConnectionState();
  [[gnu::cold]] void destroy() noexcept;

  // connection_open.cpp
  static Connection create(ContextState& context, const Settings& settings, const rdma::Link& link, Opener& opener);
  std::vector<std::byte> open(rdma::Link& link, Bytes user_data_to_send, const SharedReceives::Wish& sharing = {});
  void meet(const managed::Greeting& peer);
  void handle(const rdma::Completion& completion) noexcept;
  [[gnu::noinline]] void handle_timed(const rdma::Completion& completion) noexcept;
  void on_established(rdma::Event& event) noexcept;
  void on_connect_failed(const rdma::Event& event) noexcept;
  void probe() noexcept;
  void on_heartbeat(const Transfer& probe, bool after_end) noexcept;
  void on_keepalive() noexcept;

  // connection_end.cpp
  void move_to(State next) noexcept;
  void continue_closing() noexcept;
  void on_grace_over() noexcept;
  void part() noexcept;
  void stop() noexcept;
  void notify_observers() noexcept;
  void end_if_drained() noexcept;
  void on_drain_overdue() noexcept;
  [[nodiscard]] Error decide_cause() const noexcept;
  void end() noexcept;
  void schedule_self() noexcept;
  void run() noexcept override;
  void discard() noexcept override;
  void call_back() noexcept;

  std::size_t references_ = 1;
  State state_ = State::init;
  bool stopping_ = false;
  std::uint64_t tag_ = 0;
  std::unique_ptr<rdma::QueuePair> pair_;
  List<Transfer, Queued> observed_;
  Dispatcher::Queue* queue_ = nullptr;
  std::uint32_t reserved_ = 0;
  Opener* opener_;
  std::vector<rdma::Completion> early_;
  std::shared_ptr<void> admission_;

  Remote peer_heartbeat_;
  Keepalive keepalive_;
  std::uint64_t progress_at_check_ = 0;
  Timer keepalive_timer_ = Timer::calling<&ConnectionState::on_keepalive>(this);

  bool abandoned_ = false;
  bool peer_closed_ = false;
  bool end_probed_ = false;
  bool end_confirmed_ = false;  ///< Our last message is known to have reached the peer.
  bool parting_ = false;        ///< We have disconnected as part of an orderly close.
  std::uint64_t progress_at_grace_ = 0;
  rdma::Traffic traffic_at_grace_;
  /// Three accounts of the end, best first: our own, the device's, and a failed request's.
  std::optional<Error> own_cause_;
  std::optional<Error> device_cause_;
  std::optional<Error> request_cause_;
  std::optional<Error> cause_;  ///< What was decided; `closed` after an orderly end.
  List<OperationState, Queued> end_waiters_;
  Timer grace_timer_ = Timer::calling<&ConnectionState::on_grace_over>(this);
  Timer drain_timer_ = Timer::calling<&ConnectionState::on_drain_overdue>(this);

  std::shared_ptr<Function<State>> on_state_;  ///< Shared, since it may replace itself.
  Function<const Result<>&> on_end_;
  std::array<State, 3> changes_{};  ///< After `connected` there are no more than these.
  std::uint8_t change_count_ = 0;
  std::uint8_t changes_told_ = 0;
};

[[noreturn, gnu::cold]] void refuse_empty_connection();

[[gnu::always_inline]] inline Transfer& Transfer::reuse(ConnectionState& connection) noexcept {
  auto& transfer = connection.context.transfers.take<Transfer>();
  connection.retain();
  transfer.connection_ = &connection;
  return transfer;
}

inline std::uint64_t Outbox::next_id() const noexcept {
  return connection_.tag() | slots_.tail() % ConnectionState::receive_flag;
}

[[gnu::always_inline]] inline Outbox::Slot& Outbox::add_slot(Transfer* transfer, std::uint32_t bytes) noexcept {
  bytes_in_flight_ += bytes;
  ++connection_.statistics.send_queue;
  if (transfer != nullptr) {
    ++transfer->outstanding;
    transfer->started = true;
  }
  return slots_.push() = {transfer, nullptr, bytes, false};
}

[[gnu::always_inline]] inline void Outbox::count(const Transfer& transfer, rdma::Opcode opcode,
                                                 std::uint64_t steps) noexcept {
  using rdma::Opcode;
  Tally& statistics = connection_.statistics;
  if (opcode == Opcode::send || opcode == Opcode::write) {
    (opcode == Opcode::send ? statistics.sends : statistics.writes) += steps;
  } else if (opcode == Opcode::read && !transfer.internal) {
    statistics.reads += steps;
  } else if (opcode == Opcode::fetch_add || opcode == Opcode::compare_swap) {
    statistics.atomics += steps;
  }
}

[[gnu::always_inline]] inline void Outbox::count_bytes(const Transfer& transfer, rdma::Opcode opcode,
                                                       std::uint64_t size) noexcept {
  using rdma::Opcode;
  if (opcode == Opcode::send || opcode == Opcode::write) connection_.statistics.bytes_out += size;
  if (opcode == Opcode::read && !transfer.internal) connection_.statistics.bytes_in += size;
}

[[gnu::always_inline]] inline void Inbox::count(std::size_t size) noexcept {
  ++connection_.statistics.receives;
  connection_.statistics.bytes_in += size;
  connection_.statistics.stay_awake();
  if (--until_repost_ == 0) give_credit();
}

}  // namespace yonder::detail

inline yonder::detail::ConnectionState& yonder::Connection::live() const {
  if (state_ == nullptr) detail::refuse_empty_connection();
  return *state_;
}
