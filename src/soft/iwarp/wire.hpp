#pragma once

#include "soft/iwarp/decoder.hpp"
#include "soft/iwarp/encoder.hpp"
#include "soft/iwarp/mpa.hpp"
#include "soft/iwarp/reply_habit.hpp"
#include "soft/queues/queue_pair.hpp"

namespace yonder::soft::iwarp {

class Farewell;

/// The iwarp wire: RDMAP on a TCP socket. The parts are in wire.cpp (the socket and the end), outbound.cpp,
/// inbound.cpp and shortcut.cpp.
class Wire final : public soft::Wire, private Decoder::Sink {
 public:
  Wire(QueuePair& pair, Descriptor socket, const Terms& terms);
  ~Wire() override;

  void on_ready(std::uint32_t events) noexcept override;
  bool poll() noexcept override;
  void flush() noexcept override;
  bool park() noexcept override;

  void on_sends_posted() noexcept override;
  void on_receive_posted() noexcept override;
  bool send(const std::byte* bytes, std::size_t size) noexcept override { return stage_send({}, {bytes, size}); }
  bool send(Head head, const std::byte* rest, std::size_t size) noexcept override {
    return stage_send(std::as_bytes(std::span(&head, 1)), {rest, size});
  }
  std::size_t send_each(Head head, std::span<const Bytes> messages) noexcept override;
  bool send_soon(Head head) noexcept override {
    return stage_send(std::as_bytes(std::span(&head, 1)), {}, reactor_.coalesces());
  }
  Taken take(Head unwanted, std::byte* into, std::size_t room, unsigned tries) noexcept override;
  void on_receive_overdue() noexcept override;
  bool close() noexcept override;
  void assume_soft_peer() noexcept override { soft_peer_ = true; }
  [[nodiscard]] device::Traffic traffic() const noexcept override;

 private:
  /// The STag in our Read Requests. Offsets count from 0 through the request's list, which lets a Read scatter and
  /// keeps our real keys from the peer.
  static constexpr std::uint32_t sink_key = 0x100;
  /// Muting takes a system call each way, so it is not for a loop that sleeps between inputs.
  static constexpr unsigned inputs_to_mute = 2;

  /// A Read or atomic of ours. Its answer proves that the requests below `proves` have been carried out.
  struct Question {
    std::uint64_t proves;
    std::uint32_t sequence;
    bool probe;  ///< A Read of no bytes that no request stands for. Otherwise the request is `proves - 1`.
  };

  /// A Read or atomic of the peer's. For an atomic, `sink_key` holds its id and `source_offset` the earlier value.
  struct Answer {
    std::uint32_t sink_key;
    std::uint32_t source_key;
    std::uint64_t sink_offset;
    std::uint64_t source_offset;
    std::uint32_t length;
    std::uint32_t sequence;
    bool atomic;
  };

  /// Messages may not be interleaved.
  enum class Sending : std::uint8_t { nothing, request, answer };

  // wire.cpp
  bool receive() noexcept;
  /// With `cork`, TCP holds the list back until the next one, or `release_proof`.
  bool transmit(bool cork = false) noexcept;
  bool send_list(bool cork = false) noexcept;
  void frame_empty_write() noexcept;
  void nudge() noexcept;
  void show_life() noexcept;
  void on_hang_up(int error) noexcept;
  void update_watch() noexcept;
  /// Input is found by reading on every turn, so the socket is not watched.
  [[nodiscard]] bool muted() const noexcept { return lone_inputs_ > inputs_to_mute; }
  void count_lone_input() noexcept;
  void unmute() noexcept;
  [[nodiscard]] bool owes_only_a_proof() const noexcept;
  void after_input() noexcept;
  [[nodiscard]] bool joins_a_stream() const noexcept;
  void release_proof() noexcept;
  /// Ends the connection with a Terminate. Returns false, for the decoder.
  bool refuse(Fault fault, std::optional<Segment> culprit = {}, std::optional<ReadRequest> read = {}) noexcept;
  std::vector<std::byte> last_bytes();

  // shortcut.cpp
  bool stage(Bytes head, Bytes rest) noexcept;
  bool stage_send(Bytes head, Bytes rest, bool may_wait = false) noexcept;
  bool await_frame(bool patient) noexcept;

  // outbound.cpp
  void fill() noexcept;
  bool frame_next() noexcept;
  bool frame_request() noexcept;
  bool frame_bytes(Work& work) noexcept;
  [[gnu::noinline]] bool frame_immediate(Work& work) noexcept;
  void finish_bytes(Work& work) noexcept;
  bool frame_question(const Work& work) noexcept;
  bool frame_probe() noexcept;
  bool frame_answer() noexcept;
  void ask(const ReadRequest& read, bool probe) noexcept;
  void note_question(bool probe) noexcept;
  Segment untagged(Verb verb, std::size_t length) noexcept {
    return {.verb = verb, .length = static_cast<std::uint32_t>(length), .sequence = ++sent_[queue_of(verb)]};
  }

  // inbound.cpp
  bool begin(const Segment& segment) noexcept override;
  std::span<std::byte> destination(const Segment& segment, std::uint32_t offset) noexcept override;
  bool end(const Segment& segment) noexcept override;
  bool control(const Segment& segment, Bytes body) noexcept override;
  void malformed(Fault fault) noexcept override { refuse(fault); }
  bool begin_send(const Segment& segment) noexcept;
  [[gnu::noinline]] void end_unusual_message(const Segment& segment) noexcept;
  bool take_read_request(const Segment& segment, const ReadRequest& read) noexcept;
  bool take_atomic_request(const Segment& segment, const AtomicRequest& atomic) noexcept;
  bool take_atomic_response(const Segment& segment, Bytes body) noexcept;
  void take_terminate(const Terminate& terminate) noexcept;
  [[nodiscard]] const Work* awaited_request() const noexcept;
  [[nodiscard]] std::optional<std::uint64_t> find_request(const Segment& culprit) const noexcept;
  [[nodiscard]] std::optional<std::uint64_t> find_message(std::uint32_t sequence) const noexcept;
  void finish_question() noexcept;

  QueuePair& pair_;
  Descriptor socket_;
  const Terms terms_;
  Decoder decoder_;
  Encoder encoder_;
  Farewell* farewell_ = nullptr;
  Timer nudge_timer_ = Timer::calling<&Wire::nudge>(this);
  std::chrono::milliseconds nudge_pause_{100};

  bool may_send_;  ///< A responder waits for the initiator's first frame (RFC 5044, 7.1.2).
  bool soft_peer_ = false;
  bool readable_ = false;
  unsigned lone_inputs_ = 0;  ///< Since it last slept or had company.
  /// After a `take`, since another is cheaper than a receive.
  unsigned polls_to_skip_ = 0;
  bool resumed_ = false;  ///< The decoder may hold frames that a waiting Send has kept back, or a `take` has left.
  bool dirty_ = false;    ///< There may be something to frame or send.
  bool congested_ = false;  ///< The socket is full.
  bool sent_this_turn_ = false;
  bool holds_completed_ = false;  ///< The unsent list has Sends that have completed already.
  bool hung_up_ = false;
  bool send_failed_ = false;
  std::optional<Segment> waiting_send_;
  std::optional<Terminate> terminate_;

  std::uint64_t bytes_read_ = 0;
  std::uint64_t bytes_written_ = 0;
  std::uint64_t written_when_silent_ = 0;
  std::uint64_t silent_since_ = 0;

  ReplyHabit habit_;
  bool holds_proof_ = false;  ///< It is with the kernel, which sends it even if the process ends.

  Sending sending_ = Sending::nothing;
  bool answer_first_ = true;
  bool sent_unconfirmed_ = false;
  bool half_framed_ = false;  ///< A request with immediate data is two messages, and the first is framed.
  std::uint64_t issued_ = 0;  ///< The request in hand, and how many of its bytes are framed.
  std::uint32_t issued_bytes_ = 0;
  std::uint64_t released_ = 0;  ///< Requests below this have left for the kernel.
  std::uint64_t proved_ = 0;
  std::uint64_t unproved_weight_ = 0;  ///< Of the Writes since the last question.
  std::uint32_t open_requests_ = 0;    ///< Questions that are not probes.
  RingQueue<Question> questions_;
  RingQueue<Answer> answers_;
  std::uint32_t answer_sent_ = 0;
  std::array<std::uint32_t, queue_count> sent_{};  ///< Messages, for each untagged queue.

  std::array<std::uint32_t, queue_count> received_{};
  std::uint32_t send_bytes_ = 0;
  std::uint32_t response_bytes_ = 0;
  std::uint32_t write_bytes_ = 0;  ///< Of the Write that is coming in, and of the last whole one.
  std::uint32_t written_ = 0;
  bool dropping_ = false;  ///< The message that is coming in found no receive.
  /// Takes immediate data, what is dropped, and the answer to a Read of the proof target.
  std::array<std::byte, 1024> scratch_{};
};

}  // namespace yonder::soft::iwarp
