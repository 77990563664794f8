#pragma once

#include "base/ring_queue.hpp"
#include "connection/managed.hpp"
#include "connection/receive.hpp"

namespace yonder::detail {

/// A connection's receive queue: it keeps receives posted, holds what arrives until the application takes it, and
/// fetches large messages. The fetching is in inbox_fetches.cpp.
class Inbox {
 public:
  explicit Inbox(ConnectionState& connection) noexcept : connection_(connection) {}

  /// Sets up `window` receives of `size` bytes, and in managed mode the spare ones.
  void open(std::uint32_t window, std::uint32_t size);
  void post_all();

  void start(Receive& receive) noexcept;
  void interrupt(Receive& receive, Interruption why) noexcept;
  void on_completion(const rdma::Completion& completion) noexcept;

  [[nodiscard]] bool drained() const noexcept { return posted_ == 0; }
  /// Grows with each message that arrives.
  [[nodiscard]] std::uint64_t progress() const noexcept { return arrivals_.tail() + all_taken_directly_; }

  void halt() noexcept { halted_ = true; }
  /// The queue pair is gone. What has arrived whole can still be received, and `cause` follows it.
  void end(const Error& cause) noexcept;
  /// Fails waiting receives, unless a device has the buffer of one; then it returns false.
  bool cancel_waiting(const Error& why) noexcept;

 private:
  struct Slot {
    std::byte* data = nullptr;
    std::uint32_t key = 0;
  };

  enum class Stage : std::uint8_t { in_slot, offered, fetching, fetched };

  struct Arrival {
    Stage stage = Stage::in_slot;
    bool notice = false;
    std::uint32_t slot = 0;
    managed::Offer message;  ///< Only the size, unless it was offered.
    Buffer fetched;
    Receive* landing_in = nullptr;  ///< Whose buffer it is being fetched into, if not into `fetched`.
  };

  // inbox.cpp
  bool take_send(std::uint32_t slot, std::uint32_t length) noexcept;
  bool take_directly(Receive& receive) noexcept;
  unsigned tries_for_answer() noexcept;
  void finish(Receive& receive) noexcept;
  [[gnu::noinline]] void give_credit() noexcept;
  [[gnu::cold]] void on_violation() noexcept;
  [[gnu::noinline]] void deliver() noexcept;
  bool hand_over(Receive& receive, Arrival& arrival);
  void copy_out(Receive& receive, Arrival& arrival);
  void pop(Receive& receive) noexcept;
  Errc try_post(std::span<const std::uint32_t> slots) noexcept;
  void post(std::span<const std::uint32_t> slots) noexcept;
  void release_memory() noexcept;

  // inbox_fetches.cpp
  [[gnu::noinline]] void fetch(std::uint64_t number, Receive* straight_to);
  void on_fetched(std::uint64_t number, const Error* error) noexcept;
  void acknowledge() noexcept;
  void fetch_ahead() noexcept;
  void fetch_for_later_receives() noexcept;
  Receive* end_landing(Arrival& arrival) noexcept;
  void consider_fetching() noexcept;
  void on_idle() noexcept;
  void on_fetch_overdue() noexcept;

  ConnectionState& connection_;
  bool managed_ = false;
  bool halted_ = false;
  bool broken_ = false;  ///< The peer has broken the protocol, so nothing later counts.
  bool peer_ended_ = false;
  std::optional<Error> ended_;
  List<Receive, Queued> waiting_;
  RingQueue<Arrival> arrivals_;

  std::uint32_t slot_size_ = 0;
  std::uint32_t posted_ = 0;
  std::vector<Slot> slots_;
  /// One buffer for all slots; or, for large plain messages, one each, which the application is then given.
  std::vector<Buffer> memory_;
  std::vector<std::uint32_t> spent_;  ///< Slots that are posted again together.
  std::size_t repost_threshold_ = 1;

  bool takes_directly_ = false;
  std::uint32_t taken_directly_ = 0;  ///< Messages that used no slot, and whose credit is not yet given back.
  std::uint64_t all_taken_directly_ = 0;
  std::uint64_t sends_at_last_receive_ = 0;
  std::uint32_t missed_answers_ = 0;

  std::uint32_t unacknowledged_ = 0;  ///< Offers that have come and are not yet reported as read.
  std::uint64_t next_acknowledgement_ = 0;
  std::uint64_t next_fetch_ = 0;  ///< No arrival before this one is still only offered.
  std::uint64_t held_bytes_ = 0;
  bool eager_ = false;  ///< Fetch as soon as offered, not only when asked or idle.
  bool in_place_lately_ = false;
  std::uint32_t landing_ = 0;  ///< Receives whose buffer a device has.
  std::uint64_t head_when_idle_began_ = 0;
  Timer idle_timer_ = Timer::calling<&Inbox::on_idle>(this);
  Timer overdue_timer_ = Timer::calling<&Inbox::on_fetch_overdue>(this);
};

}  // namespace yonder::detail
