#pragma once

#include "soft/iwarp/piggyback.hpp"
#include "soft/iwarp/rdmap.hpp"
#include "soft/iwarp/stream.hpp"
#include "soft/queues/queue_pair.hpp"

namespace yonder::soft::iwarp {

/// The iwarp wire. It decides when bytes move between a stream and the protocol.
class Wire final : public soft::Wire, private Queues {
 public:
  Wire(QueuePair& pair, std::unique_ptr<Stream> stream, const Terms& terms);
  ~Wire() override { unwatch(); }

  void on_ready(std::uint32_t events) noexcept override;
  bool poll() noexcept override;
  void flush() noexcept override;
  bool park() noexcept override;

  void on_sends_posted() noexcept override;
  void on_receive_posted() noexcept override;
  void on_receive_overdue() noexcept override { rdmap_.refuse_awaiting(); }
  void on_stream_read() noexcept override;
  bool close() noexcept override;
  void assume_soft_peer() noexcept override;
  [[nodiscard]] device::Traffic traffic() const noexcept override;

  device::Submitted submit(std::span<const device::Step> steps, std::uint64_t first_id) noexcept override;
  device::Received receive(device::Prefix mask, std::byte* into, std::size_t room, bool patient) noexcept override;
  void withdraw(std::uint64_t id, const device::MakeCopy& copy) override;

 private:
  /// Copies a Send or a streamed Write to the outgoing bytes, or returns false.
  bool copy(const device::Step& step) noexcept;
  bool receive() noexcept;
  std::size_t read() noexcept;
  bool await_frame(bool patient) noexcept;
  bool show_life() noexcept;
  void after_input() noexcept;
  bool transmit(bool piggyback = false) noexcept;
  void write(bool piggyback = false) noexcept;
  void release_response() noexcept;
  void repeat_ready_message() noexcept;
  void on_hang_up(int error) noexcept;
  void update_watch() noexcept;
  /// The stream is read on every turn, so epoll does not watch it. That takes a system call each way, so it is not
  /// for a loop that sleeps between inputs.
  [[nodiscard]] bool busy_polls() const noexcept { return sole_inputs_ > 16; }
  void count_sole_inputs(unsigned count) noexcept;

  void retire(std::uint64_t released, std::uint64_t proved) noexcept override { pair_.retire(released, proved); }
  const Receive* await_receive() noexcept override { return pair_.await_receive(); }
  [[nodiscard]] bool drops_unreceived() const noexcept override { return pair_.drops_unreceived(); }
  void count_drop() noexcept override { pair_.drop(&rdma::Drops::no_receive); }
  void complete_receive(std::uint32_t length, Errc status, const Marks* marks) noexcept override {
    if (marks != nullptr) pair_.marks() = *marks;
    pair_.complete_receive(length, status);
  }
  void stop(const Error& error, std::optional<std::uint64_t> culprit) noexcept override {
    pair_.stop(error, culprit);
  }

  QueuePair& pair_;
  std::unique_ptr<Stream> stream_;  ///< Until it is closed.
  bool soft_peer_ = false;
  bool readable_ = false;
  /// The decoder may hold frames that a waiting Send has kept back, or a matched receive left.
  bool undecoded_ = false;
  bool deferring_ = false;  ///< The first of those is a streamed Write.
  bool output_pending_ = false;
  bool congested_ = false;  ///< The stream takes no more.
  bool sent_this_turn_ = false;
  bool holds_response_ = false;  ///< It waits in the stream, for `piggyback_`.
  bool hung_up_ = false;
  bool send_failed_ = false;
  bool input_ended_ = false;
  unsigned sole_inputs_ = 0;        ///< Since it last slept, or another source had input.
  unsigned polls_to_skip_ = 0;      ///< After a matched receive, since another is cheaper than a completion.
  std::uint64_t silent_since_ = 0;  ///< The first partial frame since our last write, in rough nanoseconds; or 0.
  Piggyback piggyback_;
  Rdmap rdmap_;
  Timer ready_timer_ = Timer::calling<&Wire::repeat_ready_message>(this);
  std::chrono::milliseconds ready_interval_{100};
  std::shared_ptr<QueuePair> lingering_pair_;  ///< Owns nothing. It tells a lingering close that the pair is there.
};

}  // namespace yonder::soft::iwarp
