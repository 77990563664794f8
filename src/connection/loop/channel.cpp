#include "yonder/detail/channel.hpp"

#include <list>

#include "connection/loop/waiter.hpp"

namespace yonder::detail {

/// A list, so that a value passes between the channel and its operations without allocating.
using ChannelItems = std::list<std::unique_ptr<ChannelCore::Item>>;

struct ChannelState {
  /// Under the lock, after any change: ends the waits that can end.
  void serve_waiters() noexcept;
  void append(ChannelItems& one) noexcept {
    one.front()->number = ++last_number;
    items.splice(items.end(), one);
  }

  std::mutex mutex;
  std::size_t capacity = 0;
  std::uint64_t last_number = 0;
  ChannelItems items;
  Waiters senders;
  Waiters receivers;
  bool closed = false;
};

namespace {

/// A send if it is made with an item, and else a receive.
class ChannelWait final : public Waiter {
 public:
  ChannelWait(Context* context, std::shared_ptr<ChannelState> channel, std::unique_ptr<ChannelCore::Item> item)
      : Waiter(context, channel->mutex), channel_(std::move(channel)), sends_(item != nullptr) {
    if (sends_) held_.push_back(std::move(item));
  }

  /// Under the lock.
  void exchange() noexcept {
    ChannelItems& items = channel_->items;
    if (sends_) {
      channel_->append(held_);
    } else {
      value = items.front()->value();
      held_.splice(held_.end(), items, items.begin());
    }
    wake();
  }

 private:
  void enlist() noexcept override {
    (sends_ ? channel_->senders : channel_->receivers).push_back(*this);
    channel_->serve_waiters();
  }
  void on_unclaimed() noexcept override {
    if (sends_ || held_.empty()) return;
    const std::lock_guard lock(channel_->mutex);
    channel_->items.merge(held_, [](const auto& left, const auto& right) { return left->number < right->number; });
    channel_->serve_waiters();
  }
  [[nodiscard]] std::string describe() const override {
    return sends_ ? "send to a channel" : "receive from a channel";
  }

  std::shared_ptr<ChannelState> channel_;
  const bool sends_;
  ChannelItems held_;
};

}  // namespace

void ChannelState::serve_waiters() noexcept {
  for (;;) {
    const bool may_receive = !receivers.empty() && !items.empty();
    if (!may_receive && (closed || senders.empty() || items.size() >= capacity)) break;
    static_cast<ChannelWait&>((may_receive ? receivers : senders).front()).exchange();
  }
  for (Waiters* waiters : {&senders, &receivers}) {
    while (closed && !waiters->empty()) waiters->front().wake(Error(Errc::closed, "the channel is closed"));
  }
}

ChannelCore::ChannelCore(std::size_t capacity) : state_(std::make_shared<ChannelState>()) {
  if (capacity == 0) throw Error(Errc::invalid_argument, "a channel's capacity must be at least 1");
  state_->capacity = capacity;
}

Operation<> ChannelCore::send(Context* context, std::unique_ptr<Item> item) {
  return make_operation<void, ChannelWait>(context, state_, std::move(item));
}

Pending* ChannelCore::receive(Context* context) { return new ChannelWait(context, state_, nullptr); }

bool ChannelCore::try_send(void* maker, std::unique_ptr<Item> (*make)(void*)) {
  ChannelItems node(1);
  const std::lock_guard lock(state_->mutex);
  if (state_->closed || state_->items.size() >= state_->capacity) return false;
  node.front() = make(maker);
  state_->append(node);
  state_->serve_waiters();
  return true;
}

std::unique_ptr<ChannelCore::Item> ChannelCore::try_receive() noexcept {
  const std::lock_guard lock(state_->mutex);
  if (state_->items.empty()) return nullptr;
  std::unique_ptr<Item> item = std::move(state_->items.front());
  state_->items.pop_front();
  state_->serve_waiters();
  return item;
}

void ChannelCore::close() noexcept {
  const std::lock_guard lock(state_->mutex);
  state_->closed = true;
  state_->serve_waiters();
}

std::size_t ChannelCore::size() const noexcept {
  const std::lock_guard lock(state_->mutex);
  return state_->items.size();
}

}  // namespace yonder::detail
