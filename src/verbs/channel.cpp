#include "verbs/channel.hpp"

#include <sys/epoll.h>

#include "verbs/completion_queue.hpp"
#include "verbs/engine.hpp"
#include "verbs/failure.hpp"

namespace yonder::verbs {
namespace {

ibv_comp_channel* create_native(const Device& device) {
  ibv_comp_channel* channel = ibv_create_comp_channel(device.context());
  if (channel == nullptr) throw call_error("ibv_create_comp_channel", device.name());
  return channel;
}

}  // namespace

NativeChannel::NativeChannel(std::shared_ptr<Device> device)
    : device_(std::move(device)), native_(create_native(*device_)), descriptor_(native_->fd) {}

bool NativeChannel::dispatch() noexcept {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  if (ibv_get_cq_event(get(), &queue, &context) != 0) return false;
  CompletionQueue* owner = static_cast<NativeQueue*>(static_cast<EventContext*>(context))->owner;
  ibv_ack_cq_events(queue, 1);
  if (owner != nullptr) owner->fired();
  return true;
}

Channel::Channel(std::shared_ptr<Engine> owner, const std::shared_ptr<Device>& nic)
    : engine_(std::move(owner)), native_(std::make_shared<NativeChannel>(nic)) {
  both_.add(native_->descriptor(), EPOLLIN);
  both_.add(signal_.get(), EPOLLIN);
}

void Channel::notify(CompletionQueue& queue) noexcept {
  fired_.push_back(queue);
  if (!std::exchange(raised_, true)) signal_.raise();
}

std::optional<std::uint64_t> Channel::take() noexcept {
  const auto lock = engine_->lock();
  // The signal is set right below, so notifications need not raise it meanwhile.
  const bool was_raised = std::exchange(raised_, true);
  while (fired_.empty() && native_->dispatch()) {
  }
  if (fired_.empty()) engine_->progress();
  std::optional<std::uint64_t> tag;
  if (!fired_.empty()) tag = fired_.pop_front().tag();
  raised_ = !fired_.empty();
  if (raised_ && !was_raised) signal_.raise();
  if (was_raised && !raised_) signal_.clear();
  return tag;
}

}  // namespace yonder::verbs
