#pragma once

#include "connection/receive/large_messages.hpp"
#include "connection/receive/patience.hpp"
#include "connection/receive/receive_queue.hpp"

namespace yonder::detail {

/// The receiving half of a connection. It keeps what arrives, in order, until a receive takes it.
class Inbox {
 public:
  Inbox(Supervisor& supervisor, ContextState& context, const DeviceMemory& memory, FlowControl& flow,
        ConnectionCounters& statistics, Outbox& outbox) noexcept;
  Inbox(const Inbox&) = delete;
  Inbox& operator=(const Inbox&) = delete;
  ~Inbox() { release_memory(); }

  /// In the id of a stream read's completion, in place of a slot.
  static constexpr std::uint32_t stream_slot = ReceiveSlots::id_flag - 1;

  /// Sets up `window` receives of `size` bytes, and in managed mode the spare ones; or finds the shared ones.
  void open(const ConnectionOptions& options, Transport transport, std::uint32_t window, std::uint32_t size,
            const SharedReceives::Wish& sharing);
  [[nodiscard]] ReceiveQueue& queue() noexcept { return queue_; }
  void open_stream(rdma::QueuePair& pair, std::uint32_t window, std::uint64_t tag) {
    large_.open_stream(pair, window, tag | ReceiveSlots::id_flag | stream_slot);
  }
  void connect(device::DataPath& path) noexcept;

  /// Gives the receive the next message within the call, if that is still on the wire and nothing is before it.
  template <Receive::Into Where>
  [[gnu::always_inline]] bool take_from_wire(Receive& receive) noexcept {
    if (wire_ == nullptr || !arrivals_.empty() || !waiting_.empty()) return false;
    device::Received found;
    if constexpr (Where == Receive::Into::message) {
      found = look({Internals::fill(receive.message, 0, false), Internals::message_room});
      if (found.status == device::Received::Status::too_long) return take_into_pool(receive, found.size);
      Internals::fill(receive.message, found.size, managed::Header::is_notice(found.prefix));
    } else if (CopyGuard guard(Where == Receive::Into::adopted ? receive.block : nullptr); guard.live()) {
      found = look(receive.room);
    }
    return accept(receive, found);
  }
  /// Whether a receive that starts now can only wait.
  [[nodiscard]] bool is_idle() const noexcept { return arrivals_.empty() && !finished_; }
  void wait(Receive& receive) noexcept {
    large_.note_receive(receive);
    waiting_.push_back(receive);
  }
  void start(Receive& receive) noexcept;
  void interrupt(Receive& receive, Interruption why) noexcept;
  /// Fails waiting receives, unless a device has the buffer of one; then it returns false.
  bool cancel_waiting(const Error& why) noexcept;

  void on_completion(const rdma::Completion& completion) noexcept;
  /// For one that has come too late, or before the connection failed to open.
  void discard(const rdma::Completion& completion) noexcept;
  /// Matches waiting receives with messages.
  void deliver() noexcept;
  /// Grows with each message that arrives.
  [[nodiscard]] std::uint64_t progress() const noexcept { return arrivals_.tail() + taken_from_wire_; }

  void halt() noexcept;
  /// The queue pair is about to go.
  void close_stream() noexcept { large_.close_stream(); }
  /// The queue pair is gone. What has arrived whole can still be received.
  void end(const Error& cause) noexcept;

 private:
  static constexpr std::uint32_t no_slot = ~0U;

  struct Arrival {
    std::uint64_t size;
    std::uint32_t slot;  ///< It is used until the message is taken, since its credit is.
    bool large;          ///< Its bytes are in `large_`.
    bool notice;
    bool streamed = false;
  };

  [[gnu::always_inline]] device::Received look(std::span<std::byte> room) noexcept {
    // An answer, or the next of a stream, comes sooner than a turn of the loop would show it.
    const bool patient = patience_.would_wait() && !context_.has_ready_work() && context_.spinning_pays();
    device::Received found = wire_->receive(managed::Header::kind_bits & ~managed::Header::notice_bit, room.data(),
                                            std::min<std::uint64_t>(room.size(), largest_message_), patient);
    patience_.note(patient, found.status != device::Received::Status::nothing_yet);
    return found;
  }
  [[gnu::always_inline]] bool accept(Receive& receive, const device::Received& found) noexcept {
    if (found.status != device::Received::Status::done) return false;
    if ((found.prefix & ~managed::Header::kind_bits) != 0 && !take_returns(found.prefix)) return false;
    ++taken_from_wire_;
    on_taken(receive.size = found.size);
    return true;
  }
  [[gnu::noinline]] bool take_into_pool(Receive& receive, std::size_t size) noexcept;
  [[gnu::always_inline]] void on_taken(std::size_t size) noexcept {
    ++statistics_.receives;
    statistics_.bytes_received += size;
    statistics_.stay_awake();
    if (flow_.on_taken()) return_credits();
  }

  [[gnu::noinline]] bool take_returns(device::Prefix header) noexcept;
  [[gnu::noinline]] void return_credits() noexcept;
  void repost() noexcept;
  [[gnu::noinline]] bool take_protocol_send(std::uint32_t slot, std::uint32_t length) noexcept;
  [[gnu::noinline]] void vacate_last_slot() noexcept;
  [[gnu::cold]] void on_violation() noexcept;
  void copy_out(Receive& receive, const Arrival& arrival);
  [[gnu::noinline]] bool copy_out_large(Receive& receive, const Arrival& arrival);
  void drop_last() noexcept;
  void release_memory() noexcept;

  device::DataPath* wire_ = nullptr;  ///< Only while more messages may be taken from it.
  List<Receive, Queued> waiting_;
  RingQueue<Arrival> arrivals_;
  Patience patience_;
  std::uint32_t header_size_ = 0;
  bool finished_ = false;  ///< No message will follow those that the device has.
  bool peer_ended_ = false;
  bool ended_ = false;
  bool broken_ = false;  ///< The peer has broken the protocol, so nothing later counts.
  std::uint64_t largest_message_ = ~std::uint64_t{0};
  std::uint64_t taken_from_wire_ = 0;
  FlowControl& flow_;
  ConnectionCounters& statistics_;
  ContextState& context_;
  Supervisor& supervisor_;
  const DeviceMemory& memory_;
  Outbox& outbox_;
  ReceiveQueue queue_;
  LargeMessages large_;
};

}  // namespace yonder::detail
