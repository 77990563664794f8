#pragma once

#include "connection/loop/context_state.hpp"
#include "connection/protocol/flow_control.hpp"
#include "connection/send/backlog.hpp"
#include "connection/send/rendezvous_keys.hpp"
#include "connection/send/send_queue.hpp"
#include "connection/statistics/connection_counters.hpp"

namespace yonder::detail {

/// The sending half of a connection. It hands transfers' steps to the send queue in order, as far as room and
/// credits allow, and ends the transfers.
class Outbox final : private Runnable {
 public:
  Outbox(Supervisor& supervisor, ContextState& context, const DeviceMemory& memory, FlowControl& flow,
         ConnectionCounters& statistics) noexcept;

  /// Once the queue pair exists, once a managed peer's terms are known, and once it is established.
  void open(rdma::QueuePair& pair, std::uint32_t depth, std::uint64_t first_id);
  void meet(const managed::Greeting& peer) noexcept { largest_eager_ = peer.receive_size; }
  void connect(device::DataPath& path, bool withdraws) noexcept;

  /// Whether a step of this size goes to the device as it is.
  [[nodiscard]] bool takes_whole(rdma::Opcode opcode, std::uint64_t size) const noexcept {
    return size <= (opcode == rdma::Opcode::send ? largest_eager_ : chunk_size);
  }
  [[nodiscard]] bool takes(const Transfer& transfer) const noexcept {
    return phase_ == Phase::open || (phase_ == Phase::closing && transfer.internal());
  }
  void start(Transfer& transfer) noexcept;

  /// `start`, for one step that it takes whole. `not_now` says that nothing was done, and that `start` must follow.
  enum class Start : std::uint8_t { done, posted, not_now };
  template <rdma::Opcode Which, bool Adopted>
  [[gnu::always_inline]] Start start_single(Transfer& transfer) noexcept {
    Step& step = transfer.steps[0];
    if (!clear_ || !queue_.has_room() || (Which == rdma::Opcode::send && flow_.credits() == 0)) [[unlikely]]
      return Start::not_now;
    if (Which <= rdma::Opcode::read && !shares_pool_ && step.owner != nullptr)
      add_key(step, Which, *block_of(step), memory_.device.number);
    CopyGuard guard(Adopted ? block_of(step) : nullptr);
    if (!guard.live() || submit(&transfer, {&step, 1}, Which) == 0) [[unlikely]]
      return Start::not_now;
    count(Which, 1, step.size);
    if (transfer.outstanding == 0) return Start::done;
    transfer.next = 1;
    return Start::posted;
  }
  void prefetch_for_write(const Remote& remote) const noexcept {
    if (clear_) queue_.path().prefetch_for_write(remote.key(), remote.address());
  }

  [[gnu::always_inline]] void on_completion(const rdma::Completion& completion) noexcept {
    const std::optional<std::size_t> place = queue_.find(completion.id);
    if (!place) [[unlikely]]
      return;
    if (completion.status != Errc::ok || failing_) [[unlikely]]
      return on_failure(completion, *place);
    for (std::size_t i = 0; i <= *place; ++i) queue_.retire();
    if (!clear_ || owes_control_) [[unlikely]]
      pump();
  }
  /// The inbox has changed the flow control.
  void on_flow_change() noexcept;

  /// Posts no more of a transfer that waits.
  void cancel(Transfer& transfer, const Error& why) noexcept;
  /// Whether the device gives back posted memory. Then `withdraw` ends any transfer within the call.
  [[nodiscard]] bool withdraws() const noexcept { return withdraws_; }
  void withdraw(Transfer& transfer, const Error& why) noexcept;
  /// The same for the internal read with this cookie, unless it has ended.
  void withdraw(const ReadObserver& observer, std::uint64_t cookie) noexcept;
  /// Stops the connection. This transfer gets `cause`, even if its completion is on its way.
  void stop_for(Transfer& culprit, const Error& cause) noexcept;

  /// The connection takes no further operation; and then, in managed mode, says so to the peer.
  void begin_closing() noexcept { move_to(Phase::closing); }
  void send_end() noexcept;
  [[nodiscard]] bool has_user_work() const noexcept {
    return queue_.has_user_work() || !rendezvous_.empty() || backlog_.has_user_work();
  }
  /// Whether every transfer has ended, and every request completed.
  [[nodiscard]] bool quiet() const noexcept {
    return queue_.empty() && rendezvous_.empty() && backlog_.size() == 0;
  }
  /// Whether a request would be posted within the call, and behind none that a transfer waits for.
  [[nodiscard]] bool idle() const noexcept { return clear_ && queue_.has_room() && !queue_.has_user_work(); }
  /// Grows with each request that completes.
  [[nodiscard]] std::uint64_t progress() const noexcept { return queue_.completed(); }

  /// The queue pair has stopped, has given back all requests, and is gone. Unless there is a culprit, the oldest
  /// transfer gets `cause` and the others `flushed`.
  void halt() noexcept { move_to(Phase::halted); }
  [[nodiscard]] bool drained() const noexcept { return queue_.completed() + flushed_ == queue_.posted(); }
  void fail_all(const Error& cause, const Error& flushed) noexcept;

 private:
  /// A longer Write or Read is split, so that it shows progress and can be cancelled.
  static constexpr std::uint64_t chunk_size = 1 << 20;

  enum class Phase : std::uint8_t { halted, open, closing };
  enum class Progress : std::uint8_t { done, needs_room, needs_credit, needs_turn };
  struct Run {
    std::span<Step> steps;
    std::uint64_t bytes;
    bool mixed;  ///< It may have several opcodes.
  };

  /// Hands steps to the send queue, and returns how many it took. The first, whose opcode is `first`, carries what
  /// the peer is owed if it is a Send.
  [[gnu::always_inline]] std::size_t submit(Transfer* transfer, std::span<Step> steps,
                                            rdma::Opcode first) noexcept {
    if (first == rdma::Opcode::send) steps[0].prefix = flow_.with_returns(steps[0].prefix);
    device::Submitted taken = queue_.submit(transfer, steps);
    if (first == rdma::Opcode::send && taken.done + taken.posted > 0) flow_.on_header_sent();
    return taken.done + taken.posted;
  }
  /// The device has taken so many of the application's steps.
  [[gnu::always_inline]] void count(rdma::Opcode opcode, std::uint64_t steps, std::uint64_t bytes) noexcept {
    statistics_.count(opcode, steps, bytes);
    if (opcode != rdma::Opcode::send) return;
    flow_.spend(steps);
    context_.holds_back = true;
  }

  void move_to(Phase phase) noexcept;
  void on_backlog_change() noexcept;
  [[gnu::cold]] void fence_behind_withdrawn(Transfer& transfer) noexcept;
  [[gnu::noinline]] void pump() noexcept;
  void run() noexcept override { pump(); }
  void discard() noexcept override {}
  [[gnu::cold]] void on_failure(const rdma::Completion& completion, std::size_t place) noexcept;

  Progress advance(Transfer& transfer) noexcept;
  Progress advance_step(Transfer& transfer, Step& step);
  [[nodiscard]] Run run_from(Step& first, const Step* end) const noexcept;
  void submit_run(Transfer& transfer, Step& first);
  void submit_registered(Transfer& transfer, Step& step);
  void submit_chunk(Transfer& transfer, const Step& step);
  void submit_bounced(Transfer* transfer, const Step& step);
  [[nodiscard]] bool has_keys(const Step& send) const noexcept;
  Progress submit_large(Transfer& transfer, const Step& step);
  void on_window_overdue() noexcept;
  void submit_streamed(Transfer& transfer, const Step& step);
  Progress submit_rendezvous(Transfer& transfer, const Step& step);
  void submit_protocol(device::Prefix header, std::span<std::byte> body, bool fenced);
  void submit_control() noexcept;
  void finish_step(Transfer& transfer) noexcept;

  bool clear_ = false;           ///< It is open, no transfer waits, and none needs a fence.
  bool owes_control_ = false;    ///< A control message or an invalidation waits for room.
  bool failing_ = false;         ///< No further completion counts as a success.
  bool stalled_ = false;         ///< A send has lacked credit since the peer last returned any.
  bool shares_pool_ = false;     ///< As the data path says.
  bool window_overdue_ = false;  ///< The peer has not made room in its stream window in time.
  bool withdraws_ = false;
  Phase phase_ = Phase::halted;
  std::uint64_t largest_eager_ = ~std::uint64_t{0};
  SendQueue queue_;
  FlowControl& flow_;
  ConnectionCounters& statistics_;
  ContextState& context_;
  Supervisor& supervisor_;
  const DeviceMemory& memory_;
  Backlog backlog_;
  RendezvousKeys rendezvous_;
  std::int64_t allowance_ = 0;      ///< The bytes that may yet be copied before the loop gets a turn.
  std::size_t flushed_ = 0;         ///< Slots, from the front, that have completed with or after a failure.
  std::uint64_t fenced_until_ = 0;  ///< A withdrawn Read is out until this many requests have completed.
  Transfer* culprit_ = nullptr;
  Timer window_timer_ = Timer::calling<&Outbox::on_window_overdue>(this);
};

}  // namespace yonder::detail
