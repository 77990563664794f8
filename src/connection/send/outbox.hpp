#pragma once

#include "connection/send/backlog.hpp"
#include "connection/send/submitter.hpp"

namespace yonder::detail {

/// The sending half of a connection. It gives transfers to the submitter in order, keeps those that have to wait
/// for room or credits, and ends them.
class Outbox final : private Runnable {
 public:
  Outbox(Supervisor& supervisor, ContextState& context, const DeviceMemory& memory, FlowControl& flow,
         ConnectionCounters& statistics) noexcept;

  /// Once the queue pair exists, once a managed peer's terms are known, and once it is established.
  void open(rdma::QueuePair& pair, std::uint32_t depth, std::uint64_t first_id) {
    submitter_.open(pair, depth, first_id);
  }
  void meet(const managed::Greeting& peer) noexcept { submitter_.meet(peer); }
  void connect(device::DataPath& path, bool withdraws) noexcept;

  [[nodiscard]] bool takes_whole(rdma::Opcode opcode, std::uint64_t size) const noexcept {
    return submitter_.takes_whole(opcode, size);
  }
  [[nodiscard]] bool takes(const Transfer& transfer) const noexcept {
    return phase_ == Phase::open || (phase_ == Phase::closing && transfer.internal());
  }
  void start(Transfer& transfer) noexcept;

  /// `start`, for one step that it takes whole. After `not_now`, `start` must follow.
  template <rdma::Opcode Which, bool Adopted>
  [[gnu::always_inline]] Submitter::Single start_single(Transfer& transfer) noexcept {
    return clear_ ? submitter_.submit_single<Which, Adopted>(transfer) : Submitter::Single::not_now;
  }
  void prefetch_for_write(const Remote& remote) const noexcept {
    if (clear_) queue().path().prefetch_for_write(remote.key(), remote.address());
  }

  [[gnu::always_inline]] void on_completion(const rdma::Completion& completion) noexcept {
    const std::size_t place = queue().place_of(completion.id);
    if (place >= queue().size()) [[unlikely]]
      return;
    if (completion.status != Errc::ok || failing_) [[unlikely]]
      return on_failure(completion, place);
    for (std::size_t i = 0; i <= place; ++i) queue().retire();
    if (!clear_ || owes_control_) [[unlikely]]
      pump();
  }
  /// The inbox has changed the flow control.
  void on_flow_change() noexcept;

  /// Posts no more of a transfer that waits.
  void cancel(Transfer& transfer, const Error& why) noexcept;
  /// Whether the device gives back posted memory. Then `withdraw` ends any transfer within the call.
  [[nodiscard]] bool withdraws() const noexcept { return submitter_.withdraws(); }
  void withdraw(Transfer& transfer, const Error& why) noexcept;
  /// The same for the internal read with this cookie, unless it has ended.
  void withdraw(const ReadObserver& observer, std::uint64_t cookie) noexcept;
  /// Stops the connection. This transfer gets `cause`, even if its completion is on its way.
  void stop_for(Transfer& culprit, const Error& cause) noexcept;

  /// The connection takes no further operation; and then, in managed mode, says so to the peer.
  void begin_closing() noexcept { move_to(Phase::closing); }
  void send_end() noexcept;
  [[nodiscard]] bool has_user_work() const noexcept {
    return queue().has_user_work() || !submitter_.rendezvous.empty() || backlog_.has_user_work();
  }
  /// Whether every transfer has ended, and every request completed.
  [[nodiscard]] bool quiet() const noexcept {
    return queue().empty() && submitter_.rendezvous.empty() && backlog_.size() == 0;
  }
  /// Whether a request would be posted within the call, and behind none that a transfer waits for.
  [[nodiscard]] bool idle() const noexcept { return clear_ && queue().has_room() && !queue().has_user_work(); }
  /// Grows with each request that completes.
  [[nodiscard]] std::uint64_t progress() const noexcept { return queue().completed(); }

  /// The queue pair has stopped, has given back all requests, and is gone. Unless there is a culprit, the oldest
  /// transfer gets `cause` and the others `flushed`.
  void halt() noexcept { move_to(Phase::halted); }
  [[nodiscard]] bool drained() const noexcept { return queue().completed() + flushed_ == queue().posted(); }
  void fail_all(const Error& cause, const Error& flushed) noexcept;

 private:
  enum class Phase : std::uint8_t { halted, open, closing };
  using Progress = Submitter::Progress;

  [[nodiscard]] SendQueue& queue() noexcept { return submitter_.queue; }
  [[nodiscard]] const SendQueue& queue() const noexcept { return submitter_.queue; }
  void move_to(Phase phase) noexcept;
  void on_backlog_change() noexcept;
  [[gnu::cold]] void fence_behind_withdrawn(Transfer& transfer) noexcept;
  [[gnu::noinline]] void pump() noexcept;
  void run() noexcept override { pump(); }
  void discard() noexcept override {}
  [[gnu::cold]] void on_failure(const rdma::Completion& completion, std::size_t place) noexcept;

  Progress advance(Transfer& transfer) noexcept;
  void submit_control() noexcept;

  bool clear_ = false;         ///< It is open, no transfer waits, and none needs a fence.
  bool owes_control_ = false;  ///< A control message or an invalidation waits for room.
  bool failing_ = false;       ///< No further completion counts as a success.
  bool stalled_ = false;       ///< A send has lacked credit since the peer last returned any.
  Phase phase_ = Phase::halted;
  Submitter submitter_;
  FlowControl& flow_;
  ConnectionCounters& statistics_;
  ContextState& context_;
  Supervisor& supervisor_;
  Backlog backlog_;
  std::size_t flushed_ = 0;         ///< Slots, from the front, that have completed with or after a failure.
  std::uint64_t fenced_until_ = 0;  ///< A withdrawn Read is out until this many requests have completed.
  Transfer* culprit_ = nullptr;
};

}  // namespace yonder::detail
