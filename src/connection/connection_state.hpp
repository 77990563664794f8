#pragma once

#include "connection/protocol/end_cause.hpp"
#include "connection/protocol/watchdog.hpp"
#include "connection/receive/inbox.hpp"
#include "connection/send/outbox.hpp"
#include "connection/setup/settings.hpp"
#include "connection/state_callbacks.hpp"

namespace yonder::detail {

struct SpareWindows;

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

/// One connection's life, from its handshake to its end; its data goes through its outbox and inbox. Its handle,
/// its operations and, until it ends, its context count references to it.
class ConnectionState final : public Recipient, public Supervisor, private Runnable {
 public:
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

  /// Makes a transfer or a receive one of this connection's.
  template <class Operation>
  Operation& attach(Operation& operation) noexcept {
    retain();
    operation.connection = this;
    return operation;
  }
  void aim(Step& step, const Remote& remote) const noexcept {
    step.remote_address = remote.address();
    step.remote_key = Internals::key(remote, peer_device_);
  }
  /// `Transfer::add_copy`, with no call if the buffer is of the same block as the one before.
  [[gnu::always_inline]] void add_copy(Transfer& transfer, rdma::Opcode opcode, const Buffer& local,
                                       const Remote& remote, TransferOptions options) const noexcept {
    Step* step = local.size() <= remote.size()
                     ? transfer.steps.try_add(opcode, Transfer::flags_of(opcode, options), local, device_number)
                     : nullptr;
    step != nullptr ? aim(*step, remote) : transfer.add_copy(opcode, local, remote, options);
  }

  /// Null unless it is connected.
  [[nodiscard]] device::DataPath* data_path() const noexcept;
  [[nodiscard]] State state() const noexcept { return state_; }
  [[nodiscard]] bool ended() const noexcept { return state_ >= State::closed; }
  /// What an operation gets that it no longer takes.
  [[nodiscard]] Error refusal() const noexcept;
  /// How it has ended, if it has.
  [[nodiscard]] Result<> outcome() const noexcept;

  void close() noexcept;
  void wait_for_end(OperationState& waiter) noexcept;
  void fail(const Error& cause) noexcept override;
  void stop_now(const Error& cause) noexcept override;
  /// An internal read has ended, perhaps inside the outbox.
  void on_internal_read(Transfer& transfer) noexcept;

  /// Tells an operation's callback or coroutine, and counts the time that takes.
  void tell_timed(OperationState& operation) noexcept;
  template <class Callback>
  void set_callback(Callback callback) {
    callbacks_.set(std::move(callback));
    if (ended()) schedule_self();
  }

  ContextState& context;
  const DeviceMemory memory;
  const std::size_t device_number;
  const Capabilities capabilities;
  const Transport transport;
  const Step::Flags send_flags;
  std::uint64_t max_message_size = 0;
  /// The longest message that is within that limit, and goes to the device as it is.
  std::uint64_t max_eager_size = 0;
  ConnectionCounters statistics{context};
  Outbox outbox{*this, context, memory, flow_, statistics};
  Inbox inbox{*this, context, memory, flow_, statistics, outbox};

  std::string name;  ///< The peer's address, for messages.
  std::string reason;
  bool authenticated = false;
  bool encrypted = false;
  SocketAddress local_address;
  SocketAddress peer_address;
  std::vector<std::byte> private_data;
  std::any user_data;
  std::shared_ptr<SpareWindows> spare_windows;  ///< Only on a NIC whose grants are windows.

 private:
  ConnectionState(ContextState& owner, const Settings& given, const rdma::Link& link, Opener& opener);
  ~ConnectionState();
  [[gnu::cold]] void destroy() noexcept;
  [[nodiscard]] bool managed() const noexcept { return options_.mode == Mode::managed; }

  static Connection create(ContextState& context, const Settings& settings, const rdma::Link& link, Opener& opener);
  std::vector<std::byte> open(rdma::Link& link, Bytes user_data_to_send, const SharedReceives::Wish& sharing = {});
  void meet(const managed::Greeting& peer);
  void on_established(rdma::Event& event) noexcept;
  void on_connect_failed(const rdma::Event& event) noexcept;

  void on_event(rdma::Event& event) noexcept override;
  void on_completion(const rdma::Completion& completion) noexcept override;
  void handle(const rdma::Completion& completion) noexcept;
  [[gnu::noinline]] void handle_rarely(const rdma::Completion& completion) noexcept;
  [[nodiscard]] bool must_finish_close() const noexcept override;
  void on_context_end() noexcept override;

  void on_failed_request(const rdma::Completion& completion) noexcept override;
  void on_peer_end() noexcept override;
  void continue_closing() noexcept override;
  void read(const InternalRead& read, ReadObserver& observer, std::uint64_t cookie) noexcept override;
  [[nodiscard]] device::Traffic traffic() const noexcept override;
  [[nodiscard]] const std::string& peer_name() const noexcept override { return name; }
  Error end_of_messages() noexcept override;

  void move_to(State next) noexcept;
  void start_grace(std::chrono::milliseconds time) noexcept;
  void on_grace_over() noexcept;
  /// A managed close waits for the peer's messages, and a plain one for ours.
  [[nodiscard]] std::uint64_t progress_of_close() const noexcept {
    return managed() ? inbox.progress() : outbox.progress();
  }
  void disconnect_orderly() noexcept;
  void stop() noexcept;
  void tell_observers() noexcept;
  void end_if_drained() noexcept;
  [[nodiscard]] Error cause() const noexcept;
  void end() noexcept;
  void schedule_self() noexcept;
  void run() noexcept override;
  void discard() noexcept override;

  std::size_t references_ = 1;
  std::size_t peer_device_ = 0;
  FlowControl flow_;
  State state_ = State::init;
  bool stopping_ = false;
  Opener* opener_;
  List<Transfer, Queued> ended_reads_;
  const ConnectionOptions options_;
  std::uint64_t tag_ = 0;
  std::unique_ptr<rdma::QueuePair> pair_;
  Dispatcher::Queue* queue_ = nullptr;
  std::uint32_t reserved_ = 0;
  std::vector<rdma::Completion> early_;
  std::shared_ptr<void> admission_;
  Watchdog watchdog_{*this, context, outbox};

  bool abandoned_ = false;
  bool peer_closed_ = false;
  bool disconnected_orderly_ = false;
  bool cause_told_ = false;  ///< An operation has failed with it.
  std::uint64_t progress_at_grace_ = 0;
  device::Traffic traffic_at_grace_;
  EndCause accounts_;
  std::optional<Error> cause_;  ///< What was decided; `closed` after an orderly end.
  List<OperationState, Queued> end_waiters_;
  Timer grace_timer_ = Timer::calling<&ConnectionState::on_grace_over>(this);
  Timer drain_timer_ = Timer::calling<&ConnectionState::end>(this);
  StateCallbacks callbacks_;
};

[[noreturn, gnu::cold]] void refuse_empty_connection();

}  // namespace yonder::detail

inline yonder::detail::ConnectionState& yonder::Connection::live() const {
  if (state_ == nullptr) detail::refuse_empty_connection();
  return *state_;
}
