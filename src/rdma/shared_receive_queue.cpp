#include "base/errors.hpp"
#include "rdma/engine_state.hpp"
#include "rdma/internals.hpp"

namespace yonder::rdma {

SharedReceiveQueue::SharedReceiveQueue(Engine& engine, const ProtectionDomain& domain, std::uint64_t tag,
                                       const SharedReceiveLimits& limits) {
  const auto& parent = Internals::live(engine);
  const auto& protection = Internals::live(domain);
  const device::Device& device = *protection->device;
  require(device, &Features::shared_receives, "shared receive queues");
  check_limit(device, "a shared receive queue's depth", limits.depth,
              device.attributes.limits.shared_receive_depth);
  check_limit(device, "list_length", limits.list_length, device.attributes.limits.list_length);
  device::Engine& part = parent->part(device.attributes.soft);
  state_ = owned_here(part.create_shared_receive_queue(protection, tag, limits), parent);
  state_->protection = protection.get();
  state_->engine = &part;
}

Posted SharedReceiveQueue::post_receive(std::span<const ReceiveRequest> requests) noexcept {
  return state_->post_receive(requests);
}

void SharedReceiveQueue::arm(std::uint32_t level) {
  if (level > Internals::live(*this)->limits.depth) {
    throw make_error(Errc::invalid_argument, "the low-water level {} is above the queue's depth of {}", level,
                     state_->limits.depth);
  }
  state_->arm(level);
}

const SharedReceiveLimits& SharedReceiveQueue::limits() const noexcept { return state_->limits; }

}  // namespace yonder::rdma
