#pragma once

#include "base/ring_queue.hpp"
#include "soft/progress/reactor.hpp"

namespace yonder::soft {

class CompletionQueue;

class Channel final : public device::Channel {
 public:
  explicit Channel(std::shared_ptr<Reactor> reactor) : reactor_(std::move(reactor)) {}

  [[nodiscard]] int descriptor() const noexcept override { return signal_.get(); }
  std::optional<std::uint64_t> take() noexcept override;

  /// Under the biased lock.
  void add(CompletionQueue& queue) noexcept;
  void remove(CompletionQueue& queue) noexcept;

 private:
  std::shared_ptr<Reactor> reactor_;
  SocketSignal signal_;
  List<CompletionQueue, Channel> fired_;
};

class CompletionQueue final : public device::CompletionQueue, public Hook<Channel> {
 public:
  CompletionQueue(std::shared_ptr<Reactor> reactor, std::uint32_t depth, std::shared_ptr<Channel> channel,
                  std::uint64_t queue_tag)
      : tag(queue_tag), reactor_(std::move(reactor)), entries_(depth), channel_(std::move(channel)) {}
  ~CompletionQueue() override;

  std::size_t poll(std::span<rdma::Completion> completions) noexcept override;
  void arm() noexcept override;
  void arm_solicited() noexcept override;
  bool grow(std::uint32_t depth) noexcept override;

  [[nodiscard]] std::uint64_t count_unpolled() noexcept;

  /// Under the biased lock. False on an overrun.
  bool push(const rdma::Completion& completion, bool solicited) noexcept {
    if (entries_.full()) [[unlikely]]
      return overrun();
    entries_.push() = completion;
    if (!channel_) {
      ++reactor_->unpolled();
      reactor_->notify_application();
    } else if (armed_ == Armed::for_any ||
               (armed_ == Armed::for_solicited && (solicited || completion.status != Errc::ok))) {
      armed_ = Armed::no;
      channel_->add(*this);
    }
    return true;
  }

  /// How many completions have been added, and taken, in all.
  [[nodiscard]] std::uint64_t added() const noexcept { return polled_ + entries_.size(); }
  [[nodiscard]] std::uint64_t polled() const noexcept { return polled_; }

  static Error overrun_error() noexcept;

  const std::uint64_t tag;
  std::uint64_t notifications = 0;  ///< Those that wait in its channel.

 private:
  enum class Armed : std::uint8_t { no, for_solicited, for_any };

  bool overrun() noexcept;

  std::shared_ptr<Reactor> reactor_;
  RingQueue<rdma::Completion> entries_;
  std::shared_ptr<Channel> channel_;
  std::uint64_t polled_ = 0;
  Armed armed_ = Armed::no;
  bool overran_ = false;
  PendingEvent pending_event_;
};

/// One work queue's share of a completion queue. As on a NIC, a request keeps its entry until its completion has
/// been polled, so a completion queue as deep as its work queues never overruns.
class Completer {
 public:
  Completer(std::shared_ptr<CompletionQueue> queue, std::uint32_t depth)
      : queue_(std::move(queue)), unpolled_(depth) {}

  /// Whether a work queue that holds `queued` requests can take another.
  bool has_room(std::size_t queued) noexcept {
    if (queued + unpolled_.size() < unpolled_.capacity()) [[likely]]
      return true;
    drop_polled();
    return queued + unpolled_.size() < unpolled_.capacity();
  }

  [[nodiscard]] bool all_polled() const noexcept {
    return unpolled_.empty() || unpolled_[unpolled_.tail() - 1] <= queue_->polled();
  }

  [[nodiscard]] bool has_unpolled_success() const noexcept { return last_success_ > queue_->polled(); }

  bool push(const rdma::Completion& completion, bool solicited) noexcept {
    if (!queue_->push(completion, solicited)) [[unlikely]]
      return false;
    unpolled_.push() = queue_->added();
    if (completion.status == Errc::ok) last_success_ = queue_->added();
    return true;
  }
  /// For a completion that belongs to no entry of the work queue.
  bool push_extra(const rdma::Completion& completion) noexcept { return queue_->push(completion, false); }

 private:
  void drop_polled() noexcept {
    while (!unpolled_.empty() && unpolled_.front() <= queue_->polled()) unpolled_.pop();
  }

  std::shared_ptr<CompletionQueue> queue_;
  RingQueue<std::uint64_t> unpolled_;  ///< Of no use beside a shared receive queue, where the depth is 0.
  std::uint64_t last_success_ = 0;
};

}  // namespace yonder::soft
