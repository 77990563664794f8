#include "base/errors.hpp"
#include "rdma/engine_state.hpp"
#include "rdma/internals.hpp"

namespace yonder::rdma {

CompletionChannel::CompletionChannel(Engine& engine, const Device& device) : engine_(Internals::live(engine)) {
  const auto& target = Internals::live(device);
  device::Engine& part = engine_->part(target->attributes.soft);
  state_ = owned_here(part.create_channel(target), engine_);
  state_->engine = &part;
  state_->device = target.get();
}

int CompletionChannel::descriptor() const noexcept { return state_->descriptor(); }

std::optional<std::uint64_t> CompletionChannel::wait(std::optional<std::chrono::nanoseconds> timeout) {
  const Clock::time_point start = Clock::now();
  for (;;) {
    if (const auto tag = state_->take()) return tag;
    const auto left = timeout ? std::optional(*timeout - (Clock::now() - start)) : std::nullopt;
    if (left && left->count() <= 0) return {};
    engine_->wait(left, state_->descriptor());
  }
}

CompletionQueue::CompletionQueue(Engine& engine, const Device& device, std::uint32_t depth,
                                 const CompletionChannel* channel, std::uint64_t tag) {
  const auto& parent = Internals::live(engine);
  const auto& target = Internals::live(device);
  const DeviceAttributes& attributes = target->attributes;
  if (depth == 0 || depth > attributes.limits.completion_depth) {
    throw make_error(Errc::invalid_argument, "a completion queue on {} has a depth of 1 to {}, not {}",
                     attributes.name, attributes.limits.completion_depth, depth);
  }
  device::Engine& part = parent->part(attributes.soft);
  const auto notified = channel == nullptr ? nullptr : Internals::live(*channel);
  if (notified && (notified->engine != &part || notified->device != target.get())) {
    throw Error(Errc::invalid_argument, "the channel belongs to another engine or device");
  }
  state_ = owned_here(part.create_completion_queue(target, depth, notified, tag), parent);
  state_->engine = &part;
  state_->device = target.get();
}

std::size_t CompletionQueue::poll(std::span<Completion> completions) noexcept { return state_->poll(completions); }

void CompletionQueue::arm() noexcept { state_->arm(); }
void CompletionQueue::arm_solicited() noexcept { state_->arm_solicited(); }

bool CompletionQueue::grow(std::uint32_t depth) noexcept {
  return depth <= state_->device->attributes.limits.completion_depth && state_->grow(depth);
}

}  // namespace yonder::rdma
