#pragma once

#include "base/ring_queue.hpp"
#include "connection/protocol/managed.hpp"
#include "connection/receive/receive.hpp"
#include "connection/receive/shared_receives.hpp"
#include "rdma/shortcut.hpp"
#include "rdma/traffic.hpp"

namespace yonder::detail {

/// A connection's receive queue: it keeps receives posted, holds what arrives until the application takes it, and
/// fetches large messages. The other parts are in inbox_shortcuts.cpp and inbox_fetches.cpp.
class Inbox {
 public:
  explicit Inbox(ConnectionState& connection) noexcept : connection_(connection) {}

  Inbox(const Inbox&) = delete;
  Inbox& operator=(const Inbox&) = delete;
  ~Inbox() { release_memory(); }

  /// Sets up `window` receives of `size` bytes, and in managed mode the spare ones; or finds the shared ones.
  /// Returns how many that is.
  std::uint32_t open(std::uint32_t window, std::uint32_t size, const SharedReceives::Wish& sharing);
  [[nodiscard]] SharedReceives* shared() const noexcept { return shared_.get(); }
  /// Once the queue pair exists.
  void begin_receiving();

  void use(rdma::Shortcut* shortcut) noexcept;

  /// The starts of `receive` and `receive_into`, with no bounds and no adopted memory.
  static bool start_owned(Pending* pending) noexcept;
  static bool start_in_place(Pending* pending) noexcept;
  void start(Receive& receive) noexcept;
  void interrupt(Receive& receive, Interruption why) noexcept;
  void on_completion(const rdma::Completion& completion) noexcept;

  /// Of a connection that never opened.
  void discard(const rdma::Completion& completion) noexcept;

  /// Shared receives are not flushed, so only a `collect` after the latest news of the end shows that none is left.
  [[nodiscard]] bool drained() const noexcept { return shared_ ? collected_ : posted_ == 0; }
  void doubt_drained() noexcept { collected_ = false; }
  void collect() noexcept;
  /// Grows with each message that arrives.
  [[nodiscard]] std::uint64_t progress() const noexcept { return arrivals_.tail() + taken_directly_; }

  void halt() noexcept {
    halted_ = true;
    shortcut_ = nullptr;
  }
  /// The queue pair is gone. What has arrived whole can still be received, and `cause` follows it.
  void end(const Error& cause) noexcept;
  /// Fails waiting receives, unless a device has the buffer of one; then it returns false.
  bool cancel_waiting(const Error& why) noexcept;

 private:
  static constexpr std::uint32_t no_slot = ~0U;

  enum class Stage : std::uint8_t { in_slot, offered, fetching, fetched };

  struct Arrival {
    Stage stage = Stage::in_slot;
    bool notice = false;
    std::uint32_t slot = 0;
    managed::Offer message;         ///< Only the size, unless it was offered.
    Buffer fetched;                 ///< Also the bytes of a small message that has given up its slot.
    Receive* landing_in = nullptr;  ///< Whose buffer it is being fetched into, if not into `fetched`.
  };

  // inbox.cpp
  bool take_send(const rdma::Completion& completion) noexcept;
  void count(std::size_t size) noexcept;
  [[gnu::noinline]] void give_credit() noexcept;
  [[gnu::cold]] void on_violation() noexcept;
  [[gnu::noinline]] void deliver() noexcept;
  bool hand_over(Receive& receive, Arrival& arrival);
  void copy_out(Receive& receive, Arrival& arrival);
  void pop(Receive& receive) noexcept;
  Errc try_post(std::span<const std::uint32_t> slots) noexcept;
  [[gnu::noinline]] void vacate_last_slot() noexcept;
  void drop_last() noexcept;
  void post(std::span<const std::uint32_t> slots) noexcept;
  void release_memory() noexcept;

  // inbox_shortcuts.cpp
  [[nodiscard]] bool can_take_shortcut() const noexcept {
    return shortcut_ != nullptr && arrivals_.empty() && waiting_.empty();
  }
  rdma::Shortcut::Taken take(std::span<std::byte> room) noexcept;
  bool accept(const rdma::Shortcut::Taken& taken) noexcept;
  [[gnu::noinline]] bool take_returns(rdma::Shortcut::Head head) noexcept;
  [[gnu::noinline]] bool take_into_pool(Receive& receive, std::size_t size) noexcept;
  bool take_owned(Receive& receive) noexcept;
  bool take_in_place(Receive& receive) noexcept;
  [[gnu::noinline]] bool take_directly(Receive& receive) noexcept;
  static bool end_start(Receive& receive, bool taken) noexcept;

  // inbox_fetches.cpp
  [[gnu::noinline]] void fetch(std::uint64_t number, Receive* straight_to);
  void on_fetched(std::uint64_t number, const Error* error) noexcept;
  void acknowledge() noexcept;
  void fetch_ahead() noexcept;
  void fetch_for_later_receives() noexcept;
  Receive* end_landing(Arrival& arrival) noexcept;
  void consider_fetching() noexcept;
  void on_idle() noexcept;
  void await_overdue_fetch() noexcept;
  void on_fetch_overdue() noexcept;

  ConnectionState& connection_;
  bool managed_ = false;
  bool halted_ = false;
  bool broken_ = false;  ///< The peer has broken the protocol, so nothing later counts.
  bool peer_ended_ = false;
  std::optional<Error> ended_;
  List<Receive, Queued> waiting_;
  RingQueue<Arrival> arrivals_;

  std::uint32_t posted_ = 0;
  ReceiveSlots* slots_ = nullptr;  ///< In one of the next two.
  std::unique_ptr<ReceiveSlots> own_slots_;
  std::shared_ptr<SharedReceives> shared_;
  std::optional<std::uint32_t> joined_as_;
  bool collected_ = false;
  std::vector<std::uint32_t> spent_;  ///< Slots that are posted again together.
  std::uint32_t repost_threshold_ = 1;
  std::uint32_t until_repost_ = 1;

  rdma::Shortcut* shortcut_ = nullptr;  ///< Only while more messages may come that way.
  std::uint64_t taken_directly_ = 0;
  std::uint32_t misses_ = 0;  ///< Receives in a row that have looked for their message in vain.

  std::uint32_t unacknowledged_ = 0;  ///< Offers that have come and are not yet reported as read.
  std::uint64_t next_acknowledgement_ = 0;
  std::uint64_t next_fetch_ = 0;  ///< No arrival before this one is still only offered.
  std::uint64_t held_bytes_ = 0;
  bool eager_ = false;  ///< Fetch as soon as offered, not only when asked or idle.
  bool in_place_lately_ = false;
  std::uint32_t landing_ = 0;  ///< Receives whose buffer a device has.
  std::uint64_t head_when_idle_began_ = 0;
  Timer idle_timer_ = Timer::calling<&Inbox::on_idle>(this);
  rdma::Traffic traffic_when_overdue_;
  Timer overdue_timer_ = Timer::calling<&Inbox::on_fetch_overdue>(this);
};

}  // namespace yonder::detail
