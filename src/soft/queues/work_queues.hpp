#pragma once

#include "soft/queues/completion_queue.hpp"
#include "soft/queues/shared_receive_queue.hpp"
#include "soft/queues/wire.hpp"
#include "soft/queues/work.hpp"

namespace yonder::soft {

/// The send queue and the receive queue of a `QueuePair`: requests, from their post to their completion. All calls
/// are made under the biased lock.
class WorkQueues : public device::QueuePair, public Hook<SharedReceiveQueue> {
 public:
  [[nodiscard]] Reactor& reactor() const noexcept { return *reactor_; }

  [[nodiscard]] const RingQueue<Work>& sends() const noexcept { return sends_; }
  /// Completes, in order, requests below `released` that need no proof or are below `proved`.
  void retire(std::uint64_t released, std::uint64_t proved) noexcept;

  [[nodiscard]] bool receives_polled() const noexcept { return receive_completions_.all_polled(); }
  [[nodiscard]] bool has_unpolled_success() const noexcept {
    return send_completions_.has_unpolled_success() || receive_completions_.has_unpolled_success();
  }
  /// The receive that the next Send fills. If there is none, the receiver-not-ready wait begins.
  Receive* await_receive() noexcept {
    receiving_ = true;
    if (!receives_.empty()) [[likely]]
      return &receives_.front();
    return take_shared_or_wait();
  }
  /// The wait has run out, and the type is not reliable: messages are dropped until there is a receive again.
  [[nodiscard]] bool drops_unreceived() const noexcept { return waiting_ == Waiting::timed_out; }
  void drop(std::uint64_t rdma::Drops::* reason) noexcept {
    ++(drops_.*reason);
    marks_.reset();
  }
  /// The marks of the message that is coming in.
  Marks& marks() noexcept { return marks_ ? *marks_ : marks_.emplace(); }
  void complete_receive(std::uint32_t length, Errc status = Errc::ok) noexcept {
    receiving_ = false;
    if (marks_) [[unlikely]]
      return complete_marked_receive(length, status);
    complete(receive_completions_, completion(receives_.front().id, length, status, rdma::Opcode::receive));
    receives_.pop();
  }
  void on_shared_receive_posted() noexcept;
  /// The peer has ended, behind a Send that waits for a receive.
  void on_end_behind_send() noexcept;

  bool insists_on_disconnects = false;  ///< See `rdma::insist_on_disconnects`.

 protected:
  WorkQueues(std::shared_ptr<Reactor> reactor, const device::QueuePairSetup& setup);

  Errc enqueue(const rdma::SendRequest& request) noexcept;
  /// Stops at the first step that needs registered memory and has none.
  void enqueue(std::span<const device::Step> steps, std::uint64_t first_id) noexcept;
  rdma::Posted enqueue(std::span<const rdma::ReceiveRequest> requests) noexcept;
  /// Completes all requests as `flushed`, but for the send request numbered `culprit`, which gets the rest.
  void flush(std::optional<std::uint64_t> culprit = {}, Errc status = Errc::flushed,
             std::uint16_t native = 0) noexcept;
  /// Drops all requests with no completion.
  void clear() noexcept;
  /// Forgets the message that is coming in, or that waits for a receive.
  void abandon_message() noexcept;
  void complete_stream_read(std::uint64_t id) noexcept {
    if (!send_completions_.push_extra(completion(id, 0, Errc::ok, rdma::Opcode::read)))
      reactor_->set_timer(overrun_timer_, {});
  }
  virtual void on_overrun() noexcept = 0;
  virtual void invalidate_for_peer(std::uint32_t key) noexcept = 0;

  const std::shared_ptr<Reactor> reactor_;
  std::unique_ptr<Wire> wire_;
  RingQueue<Work> sends_;
  rdma::Drops drops_;
  /// Unlike verbs. The connection tier does not mind the order, and the newest receive is still in the cache.
  bool newest_receive_first_ = false;
  std::optional<std::chrono::milliseconds> receive_wait_;

 private:
  enum class Waiting : std::uint8_t { no, for_receive, timed_out };

  [[nodiscard]] rdma::Completion completion(std::uint64_t id, std::uint32_t length, Errc status,
                                            rdma::Opcode opcode) const noexcept {
    return {id, length, status, opcode, 0, queue_pair_number, 0, 0, 0, 0, 0, false, false};
  }
  void complete(Completer& queue, const rdma::Completion& completion, bool solicited = false) noexcept {
    // Stopping here would flush the queues while the caller still uses them.
    if (!queue.push(completion, solicited)) [[unlikely]]
      reactor_->set_timer(overrun_timer_, {});
  }
  [[gnu::noinline]] void complete_marked_receive(std::uint32_t length, Errc status) noexcept;
  [[gnu::noinline]] Receive* take_shared_or_wait() noexcept;
  void end_waiting() noexcept;
  void on_receive_timeout() noexcept;

  Waiting waiting_ = Waiting::no;
  bool receiving_ = false;  ///< A message has the first receive, or waits for one.
  std::optional<Marks> marks_;
  const std::shared_ptr<SharedReceiveQueue> shared_receives_;
  Completer send_completions_;
  Completer receive_completions_;
  ReceiveRing receives_;  ///< With a shared queue, the one receive taken from it.
  /// For each send entry, its pieces, or one piece and the inlined bytes.
  std::unique_ptr<std::byte[]> send_lists_;
  std::size_t send_list_stride_;
  Timer receive_timer_ = Timer::calling<&WorkQueues::on_receive_timeout>(this);
  Timer overrun_timer_ = Timer::calling<&WorkQueues::on_overrun>(this);
};

}  // namespace yonder::soft
