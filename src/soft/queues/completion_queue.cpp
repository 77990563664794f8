#include "soft/queues/completion_queue.hpp"

namespace yonder::soft {

std::optional<std::uint64_t> Channel::take() noexcept {
  const BiasedLock::Guard guard(reactor_->lock());
  if (fired_.empty()) reactor_->progress();
  if (fired_.empty()) return {};
  CompletionQueue& queue = fired_.front();
  --queue.notifications == 0 ? remove(queue) : fired_.push_back(queue);
  return queue.tag;
}

void Channel::add(CompletionQueue& queue) noexcept {
  signal_.raise();
  if (queue.notifications++ == 0) fired_.push_back(queue);
}

void Channel::remove(CompletionQueue& queue) noexcept {
  queue.unlink();
  if (fired_.empty()) signal_.clear();
}

CompletionQueue::~CompletionQueue() {
  const BiasedLock::Guard guard(reactor_->lock());
  pending_event_.unlink();
  if (!channel_) reactor_->unpolled() -= entries_.size();
  if (linked()) channel_->remove(*this);
}

std::size_t CompletionQueue::poll(std::span<rdma::Completion> completions) noexcept {
  const BiasedLock::Guard guard(reactor_->lock());
  if (entries_.size() < std::max<std::size_t>(completions.size(), 1)) reactor_->progress();
  const std::size_t count = std::min(completions.size(), entries_.size());
  for (rdma::Completion& completion : completions.first(count)) {
    completion = entries_.front();
    entries_.pop();
  }
  polled_ += count;
  if (!channel_) reactor_->unpolled() -= count;
  if (entries_.empty()) entries_.rewind();
  return count;
}

std::uint64_t CompletionQueue::count_unpolled() noexcept {
  const BiasedLock::Guard guard(reactor_->lock());
  reactor_->progress();
  return entries_.size();
}

void CompletionQueue::arm() noexcept {
  const BiasedLock::Guard guard(reactor_->lock());
  armed_ = Armed::for_any;
  reactor_->expect_sleeper();
}

void CompletionQueue::arm_solicited() noexcept {
  const BiasedLock::Guard guard(reactor_->lock());
  armed_ = std::max(armed_, Armed::for_solicited);
  reactor_->expect_sleeper();
}

bool CompletionQueue::grow(std::uint32_t depth) noexcept {
  const BiasedLock::Guard guard(reactor_->lock());
  if (depth <= entries_.capacity()) return true;
  try {
    RingQueue<rdma::Completion> larger(depth);
    for (; !entries_.empty(); entries_.pop()) larger.push() = entries_.front();
    entries_ = std::move(larger);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

Error CompletionQueue::overrun_error() noexcept {
  return {Errc::device_failure, "a completion queue overran; make it as deep as all the queues that use it",
          Scope::device};
}

bool CompletionQueue::overrun() noexcept {
  if (!std::exchange(overran_, true)) {
    reactor_->report(pending_event_, {.type = rdma::EventType::device_error, .tag = tag, .error = overrun_error()});
  }
  return false;
}

}  // namespace yonder::soft
