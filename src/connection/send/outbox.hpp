#pragma once

#include "base/ring_queue.hpp"
#include "connection/protocol/managed.hpp"
#include "connection/send/transfer.hpp"
#include "rdma/shortcut.hpp"

namespace yonder::detail {

/// A connection's send queue: it turns transfers into work requests, parks those that must wait, and ends them.
/// The parts are in outbox.cpp (order, slots, completions), outbox_shortcuts.cpp, outbox_copies.cpp and
/// outbox_messages.cpp.
class Outbox {
 public:
  explicit Outbox(ConnectionState& connection) noexcept : connection_(connection) {}

  /// Once the queue pair exists, and once the peer's terms are known.
  void open(std::uint32_t own_window);
  void meet(const managed::Greeting& peer) noexcept;

  void use(rdma::Shortcut* shortcut) noexcept;

  void expect_write(std::uint32_t key, std::uint64_t address) const noexcept {
    if (shortcut_ != nullptr) shortcut_->expect_write(key, address);
  }
  /// The start of a transfer of one such step, with no bounds and no adopted memory.
  template <rdma::Opcode Which>
  static bool start_small(Pending* pending) noexcept;
  void start(Transfer& transfer) noexcept;
  /// Posts no more of a parked transfer.
  void cancel(Transfer& transfer, const Error& why) noexcept;
  void on_completion(const rdma::Completion& completion) noexcept;

  /// From a header of the peer's. False if it gives more than it can.
  bool take_returns(const managed::Header& header) noexcept;
  /// What the inbox has to tell the peer.
  void owe(std::uint32_t credits, std::uint32_t fetched) noexcept;
  void send_end() noexcept;
  [[nodiscard]] bool end_due() const noexcept { return end_due_; }

  /// Whether every transfer has ended, and every request completed.
  [[nodiscard]] bool quiet() const noexcept {
    return slots_.empty() && offers_.empty() && parked_ == 0 && !end_due_;
  }
  [[nodiscard]] bool has_user_work() const noexcept;
  [[nodiscard]] bool drained() const noexcept { return flushed_ == slots_.size(); }
  /// Grows with each request that completes.
  [[nodiscard]] std::uint64_t progress() const noexcept { return slots_.head(); }

  /// The queue pair has stopped, and then is gone. Unless there is a culprit, the oldest transfer gets `cause`.
  void halt() noexcept {
    halted_ = true;
    shortcut_ = nullptr;
  }
  void blame(Transfer& culprit) noexcept {
    if (culprit_ == nullptr) culprit_ = &culprit;
  }
  void fail_all(const Error& cause) noexcept;

 private:
  /// A longer copy is split, so that it shows progress and can be cancelled.
  static constexpr std::uint64_t chunk_size = 1 << 20;
  /// Bounds how long a cancellation or an urgent request waits.
  static constexpr std::uint64_t most_bytes_in_flight = 32 << 20;

  /// Up to this size, a plain message is copied instead of lent to the device.
  static constexpr std::size_t most_copied = 8 << 10;

  /// Up to this size, the messages of a batch go to the wire in one call.
  static constexpr std::uint32_t most_sent_together = 44;

  /// From this size on, a managed message that cannot go within the call is read by the soft device where it is.
  static constexpr std::size_t least_lent = 2 << 10;
  /// A batch with this much left would fill the wire, so none of it is copied within the call.
  static constexpr std::size_t least_lent_batch = 256 << 10;

  /// One posted work request. The device knows it by its number.
  struct Slot {
    Transfer* transfer;
    Block* bounce;  ///< Counted here.
    std::uint32_t bytes;
    bool fills_word;
  };

  /// A large message that the peer may read.
  struct Offer {
    Transfer* transfer = nullptr;
    Buffer gathered;
    std::optional<rdma::MemoryWindow> window;
    std::uint64_t free_from = 0;  ///< The window may be bound again once the slots below this have completed.
  };

  enum class Progress : std::uint8_t { done, needs_slot, needs_credit };

  // outbox.cpp
  [[gnu::noinline]] Progress advance(Transfer& transfer) noexcept;
  void count(const Transfer& transfer, rdma::Opcode opcode, std::uint64_t steps = 1) noexcept;
  void count_bytes(const Transfer& transfer, rdma::Opcode opcode, std::uint64_t size) noexcept;
  [[gnu::noinline]] void park(Transfer& transfer) noexcept;
  void unpark(Transfer& transfer) noexcept;
  [[gnu::noinline]] void pump() noexcept;
  Transfer* choose(bool starved) noexcept;
  [[nodiscard]] bool has_slots(std::size_t count) const noexcept {
    return slots_.size() + count <= slots_.capacity() && bytes_in_flight_ < most_bytes_in_flight && !halted_;
  }
  rdma::SendRequest& add_request(Transfer* transfer, std::span<const rdma::Piece> pieces,
                                 std::uint32_t bytes) noexcept;
  rdma::SendRequest& add_inlined(Transfer* transfer, Bytes bytes) noexcept;
  Slot& add_slot(Transfer* transfer, std::uint32_t bytes = 0) noexcept;
  [[nodiscard]] std::uint64_t next_id() const noexcept;
  [[nodiscard]] std::byte* word_of(std::uint64_t slot) const noexcept {
    return words_.data() + 8 * slots_.place(slot);
  }
  [[gnu::noinline]] void ring_doorbell() noexcept;
  void post(std::span<const rdma::SendRequest> requests) noexcept {
    if (const Errc error = pair_->post_send(requests).error; error != Errc::ok) [[unlikely]]
      on_refusal(error);
  }
  [[gnu::cold]] void on_refusal(Errc error) noexcept;
  void retire(const Slot& slot, std::uint64_t number) noexcept;
  static void settle(Transfer* transfer) noexcept {
    if (transfer != nullptr && --transfer->outstanding == 0 && transfer->all_posted()) transfer->conclude();
  }

  // outbox_shortcuts.cpp
  [[nodiscard]] bool can_take_shortcut() const noexcept { return shortcut_ != nullptr && slots_.empty(); }
  /// The rest of `start_small`, if the step has to be posted.
  template <rdma::Opcode Which>
  [[gnu::noinline]] bool post_alone(Transfer& transfer) noexcept;
  /// Of a send that is not gathered.
  static const std::byte* bytes_of(const Transfer& transfer, const Step& step) noexcept {
    return step.block == nullptr ? transfer.copied.data() + step.address : step.data;
  }
  /// Carries out as many of the next steps as it can.
  [[gnu::noinline]] void take_shortcuts(Transfer& transfer) noexcept;
  template <rdma::Opcode Which>
  bool carry_out(const Transfer& transfer, const Step& step) noexcept;
  /// The next steps of that kind on one block, which are counted together. False if there was none that it could
  /// do.
  template <rdma::Opcode Which>
  [[gnu::noinline]] bool carry_out_run(Transfer& transfer) noexcept;
  std::size_t send_together(const Block* block, std::span<const Step> steps) noexcept;
  bool send_now(managed::Type type, bool notice, Bytes payload) noexcept;
  bool send_protocol_now(managed::Type type, bool notice, Bytes body) noexcept;

  // outbox_copies.cpp
  Progress post_copy(Transfer& transfer, const Step& step);
  Progress post_grant(Transfer& transfer, const Step& step);
  void bind(Transfer& transfer, rdma::MemoryWindow& window, const Step& memory, Access access);

  // outbox_messages.cpp
  Progress post_message(Transfer& transfer, const Step& step);
  bool post_in_place(Transfer& transfer, const Step& step);
  [[nodiscard]] bool can_lend(const Step& step) const noexcept {
    return lends_ && step.opcode == rdma::Opcode::send && step.size >= least_lent && step.block != nullptr &&
           !step.block->adopted();
  }
  void post_lent(Transfer& transfer, const Step& step);
  Progress post_offer(Transfer& transfer, const Step& step);
  void post_protocol(managed::Type type, Bytes body, bool notice = false, bool fenced = false);
  template <class Fill>
  rdma::SendRequest& post_copied(Transfer* transfer, managed::Type type, bool notice, std::size_t size, Fill fill);
  static void gather(const Transfer& transfer, const Step& step, std::byte* to);
  /// Every Send carries what the peer is owed.
  [[nodiscard]] managed::Header header(managed::Type type, bool notice) const noexcept {
    return {type, notice, static_cast<std::uint8_t>(owed_fetched_), static_cast<std::uint16_t>(owed_credits_)};
  }
  [[nodiscard]] bool control_due() const noexcept {
    return end_due_ || owed_fetched_ > 0 || owed_credits_ >= credit_threshold_;
  }
  void post_duties() noexcept;

  ConnectionState& connection_;
  rdma::QueuePair* pair_ = nullptr;
  rdma::Shortcut* shortcut_ = nullptr;
  bool managed_ = false;
  bool lends_ = false;
  bool halted_ = false;
  bool end_due_ = false;
  bool stalled_ = false;  ///< A send has lacked credit since the peer last returned any.
  std::uint32_t header_size_ = 0;
  std::uint32_t inline_size_ = 0;
  std::uint32_t largest_eager_ = 0;
  std::uint32_t credits_ = 0;
  std::uint32_t peer_window_ = 0;
  std::uint32_t owed_credits_ = 0;
  std::uint32_t owed_fetched_ = 0;
  std::uint32_t credit_threshold_ = ~0U;

  RingQueue<Slot> slots_;
  std::uint64_t bytes_in_flight_ = 0;
  std::uint64_t unsignalled_bytes_ = 0;
  std::size_t flushed_ = 0;  ///< Slots, from the front, that have completed with or after a failure.
  Transfer* culprit_ = nullptr;
  Buffer words_;  ///< Where atomics and probes land, and lent messages have their header: 8 bytes for each slot.
  std::uint32_t words_key_ = 0;

  RingQueue<Offer> offers_;
  std::uint32_t fetched_offers_ = 0;  ///< From the front, those that the peer has read.

  // A read may pass sends that wait for credit, but not a write or an atomic.
  List<Transfer, Queued> urgent_;
  List<Transfer, Queued> reads_;
  List<Transfer, Queued> ordered_;
  List<Transfer, Writing> writers_;
  std::size_t parked_ = 0;
  std::uint64_t last_sequence_ = 0;
};

}  // namespace yonder::detail
