#pragma once

#include "base/ring_queue.hpp"
#include "connection/receive/receive.hpp"
#include "connection/send/outbox.hpp"

namespace yonder::detail {

/// The messages that have been announced or have arrived, but are not in a receive slot, oldest first. It reads
/// them, from the stream or from the peer's memory: into the buffer of a receive that waits, or else into the pool.
class LargeMessages final : private ReadObserver {
 public:
  using Receives = List<Receive, Queued>;

  LargeMessages(Supervisor& supervisor, ContextState& context, const DeviceMemory& memory, FlowControl& flow,
                Outbox& outbox, const Receives& waiting) noexcept
      : supervisor_(supervisor),
        context_(context),
        memory_(memory),
        flow_(flow),
        outbox_(outbox),
        waiting_(waiting) {}

  /// `eager`: reading costs this thread little, so it begins at the announcement.
  void open(std::uint32_t window, std::uint64_t most_held, bool eager);

  /// Before the queue pair connects. Completions with this id go to `on_stream_read`.
  void open_stream(rdma::QueuePair& pair, std::uint32_t window, std::uint64_t id);
  void on_stream_read() noexcept { on_read(entries_.head(), nullptr, 0); }

  /// `arrival` is the message's number among all messages.
  void add(std::uint64_t arrival, const managed::Rendezvous& message) noexcept;
  void add_streamed(std::uint64_t arrival, std::uint64_t size) noexcept;
  void add_copy(std::uint64_t arrival, Buffer bytes) noexcept;

  /// Whether the oldest is here for the oldest receive. If not, it sets about that. If it throws, nothing changes.
  bool prepare(Receive& receive);
  /// The oldest, once it is here. Empty if it has landed in the receive's own buffer.
  [[nodiscard]] Buffer& bytes() const noexcept { return entries_.front().bytes; }
  void pop() noexcept;

  /// After any change: starts the reads that are due.
  void read_more() noexcept;
  void note_receive(const Receive& receive) noexcept { in_place_lately_ = receive.in_place; }
  [[nodiscard]] bool any_landing() const noexcept { return landing_ > 0; }
  /// For a receive whose message is landing. True if the receive may end now.
  bool interrupt(Receive& receive, Interruption why) noexcept;

  void halt() noexcept { halted_ = true; }
  /// The queue pair is about to go.
  void close_stream() noexcept;
  /// The queue pair is gone. Fails the receives whose message was landing, forgets the first message that is not
  /// whole and all after it, and gives that one's arrival number.
  std::optional<std::uint64_t> end(const Error& cause) noexcept;
  void release() noexcept {
    entries_ = {};
    unread_stream_ = {};
  }

 private:
  enum class Stage : std::uint8_t { announced, reading, read, copied };

  struct Entry {
    Stage stage = Stage::announced;
    bool streamed = false;  ///< Then `message` has only the size.
    std::uint64_t arrival = 0;
    managed::Rendezvous message;
    Buffer bytes;
    Receive* landing_in = nullptr;  ///< Whose buffer it is being read into, if not into `bytes`.
    /// A read of it has been withdrawn. The next goes to the pool, so that short deadlines cannot starve it.
    bool withdrawn = false;
  };

  void read(std::uint64_t number, Receive* straight_to);
  void read_stream(std::span<std::byte> into, std::uint32_t key) noexcept;
  bool move_to_pool(Receive& receive) noexcept;
  void on_read(std::uint64_t number, const Error* error, std::uint64_t word) noexcept override;
  Receive* end_landing(Entry& entry) noexcept;
  void acknowledge() noexcept;
  void read_for_later_receives() noexcept;
  void read_unasked() noexcept;
  void start_idle_timer(Clock::duration time) noexcept;
  void on_idle() noexcept;
  void await_overdue() noexcept;
  void on_overdue() noexcept;
  void on_stall() noexcept;

  Supervisor& supervisor_;
  ContextState& context_;
  const DeviceMemory& memory_;
  FlowControl& flow_;
  Outbox& outbox_;
  const Receives& waiting_;
  RingQueue<Entry> entries_;
  device::StreamReader* stream_ = nullptr;  ///< Only the oldest entry is ever read from it.
  ByteQueue unread_stream_;                 ///< The device's, while there is a `stream_`.
  std::uint32_t stream_read_size_ = 0;
  std::uint64_t next_to_acknowledge_ = 0;
  std::uint64_t next_to_read_ = 0;  ///< No entry before this one is still only announced.
  std::uint64_t held_bytes_ = 0;
  std::uint64_t most_held_ = 0;
  std::uint64_t head_when_idle_began_ = 0;
  std::uint64_t head_when_stall_began_ = 0;
  device::Traffic traffic_when_overdue_;
  std::uint32_t landing_ = 0;  ///< Receives whose buffer a device has.
  bool eager_ = false;
  bool in_place_lately_ = false;
  bool halted_ = false;
  bool stall_logged_ = false;
  Timer idle_timer_ = Timer::calling<&LargeMessages::on_idle>(this);
  Timer overdue_timer_ = Timer::calling<&LargeMessages::on_overdue>(this);
  Timer stall_timer_ = Timer::calling<&LargeMessages::on_stall>(this);
};

}  // namespace yonder::detail
