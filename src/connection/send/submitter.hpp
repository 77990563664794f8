#pragma once

#include "connection/loop/context_state.hpp"
#include "connection/protocol/flow_control.hpp"
#include "connection/send/rendezvous_keys.hpp"
#include "connection/send/send_queue.hpp"
#include "connection/statistics/connection_counters.hpp"

namespace yonder::detail {

/// Turns a transfer's steps into requests of the send queue: as they are, in chunks, through a bounce buffer, or as
/// a large message. It spends their credits and counts them. The outbox decides whose turn it is.
class Submitter {
 public:
  enum class Progress : std::uint8_t { done, needs_room, needs_credit, needs_turn };
  enum class Single : std::uint8_t { done, posted, not_now };

  /// It schedules `retry` when a step that waits can go on for a reason that only it knows.
  Submitter(Supervisor& supervisor, ContextState& context, const DeviceMemory& memory, FlowControl& flow,
            ConnectionCounters& statistics, Runnable& retry) noexcept;

  void open(rdma::QueuePair& pair, std::uint32_t depth, std::uint64_t first_id);
  void meet(const managed::Greeting& peer) noexcept { largest_eager_ = peer.receive_size; }
  void connect(device::DataPath& path, bool withdraws) noexcept;
  /// No request and no rendezvous is left.
  void close() noexcept;

  [[nodiscard]] bool withdraws() const noexcept { return withdraws_; }
  /// Whether a step of this size goes to the device as it is.
  [[nodiscard]] bool takes_whole(rdma::Opcode opcode, std::uint64_t size) const noexcept {
    return size <= (opcode == rdma::Opcode::send ? largest_eager_ : chunk_size);
  }

  /// Sets what may be copied until the next call of this: a turn's worth, or nothing.
  void allow_copies(bool allowed) noexcept { allowance_ = allowed ? copy_allowance : 0; }
  /// Submits the step in hand or a part of it, or a run of steps that begins with it.
  Progress advance(Transfer& transfer);
  /// The same for a transfer's only step, which it takes whole. After `not_now`, `advance` must follow.
  template <rdma::Opcode Which, bool Adopted>
  [[gnu::always_inline]] Single submit_single(Transfer& transfer) noexcept {
    Step& step = transfer.steps[0];
    if (!queue.has_room() || (Which == rdma::Opcode::send && flow_.credits() == 0)) [[unlikely]]
      return Single::not_now;
    if (Which <= rdma::Opcode::read && !shares_pool_) add_known_key(step, Which);
    CopyGuard guard(Adopted ? block_of(step) : nullptr);
    if (!guard.live() || submit(&transfer, std::span<Step, 1>(&step, 1), Which) == 0) [[unlikely]]
      return Single::not_now;
    count(Which, 1, step.size);
    if (transfer.outstanding == 0) return Single::done;
    transfer.next = 1;
    return Single::posted;
  }
  /// A message of the protocol itself. It needs room.
  void submit_protocol(device::Prefix header, std::span<std::byte> body, bool fenced);

  SendQueue queue;
  RendezvousKeys rendezvous;

 private:
  /// A longer Write or Read is split, so that it shows progress and can be cancelled.
  static constexpr std::uint64_t chunk_size = 1 << 20;
  /// What one call may copy by itself: a few hundred microseconds' worth, even from cold memory.
  static constexpr std::int64_t copy_allowance = 1 << 20;

  struct Run {
    std::span<Step> steps;
    std::uint64_t bytes;
    bool mixed;  ///< It may have several opcodes.
  };

  /// Returns how many steps the device took. The first, whose opcode is `first`, carries what the peer is owed if
  /// it is a Send.
  template <std::size_t Count>
  [[gnu::always_inline]] std::size_t submit(Transfer* transfer, std::span<Step, Count> steps,
                                            rdma::Opcode first) noexcept {
    if (first == rdma::Opcode::send) steps[0].prefix = flow_.with_returns(steps[0].prefix);
    device::Submitted taken = queue.submit(transfer, std::span<const Step, Count>(steps));
    if (first == rdma::Opcode::send && taken.done + taken.posted > 0) flow_.on_header_sent();
    return taken.done + taken.posted;
  }
  /// For a step that `StepList::try_add_first` may have made.
  [[gnu::always_inline]] void add_known_key(Step& step, rdma::Opcode opcode) const noexcept {
    if (step.owner != nullptr) add_key(step, opcode, *block_of(step), memory_.device.number);
  }
  /// The device has taken so many of the application's steps.
  [[gnu::always_inline]] void count(rdma::Opcode opcode, std::uint64_t steps, std::uint64_t bytes) noexcept {
    statistics_.count(opcode, steps, bytes);
    if (opcode != rdma::Opcode::send) return;
    flow_.spend(steps);
    context_.holds_back = true;
  }
  void finish_step(Transfer& transfer) noexcept;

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

  FlowControl& flow_;
  ConnectionCounters& statistics_;
  ContextState& context_;
  Supervisor& supervisor_;
  const DeviceMemory& memory_;
  Runnable& retry_;
  std::uint64_t largest_eager_ = ~std::uint64_t{0};
  std::int64_t allowance_ = 0;  ///< The bytes that may yet be copied before the loop gets a turn.
  bool shares_pool_ = false;    ///< As the data path says.
  bool withdraws_ = false;
  bool window_overdue_ = false;  ///< The peer has not made room in its stream window in time.
  Timer window_timer_ = Timer::calling<&Submitter::on_window_overdue>(this);
};

}  // namespace yonder::detail
