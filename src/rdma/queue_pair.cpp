#include "base/bytes.hpp"
#include "base/errors.hpp"
#include "rdma/internals.hpp"

namespace yonder::rdma {
namespace {

void check_limits(const QueueLimits& limits, const DeviceAttributes& device) {
  const auto check = [&](std::string_view name, std::uint32_t value, std::uint32_t most) {
    if (value >= 1 && value <= most) return;
    throw make_error(Errc::invalid_argument, "{} on device {} is 1 to {}, not {}", name, device.name, most, value);
  };
  check("send_depth", limits.send_depth, device.limits.queue_depth);
  check("receive_depth", limits.receive_depth, device.limits.queue_depth);
  check("send_list_length", limits.send_list_length, device.limits.list_length);
  check("receive_list_length", limits.receive_list_length, device.limits.list_length);
}

ConnectOptions checked(ConnectOptions options, const device::QueuePair& pair) {
  if (options.private_data.size() > max_private_data) {
    throw make_error(Errc::invalid_argument, "private data has at most {} bytes, not {}", max_private_data,
                     options.private_data.size());
  }
  options.reads_in_flight =
      std::min(options.reads_in_flight, pair.protection->device->attributes.limits.reads_in_flight);
  return options;
}

void check_domain(const device::ProtectionDomain* domain, const device::QueuePair& pair) {
  if (domain != pair.protection)
    throw Error(Errc::invalid_argument, "the memory belongs to another protection domain");
}

}  // namespace

QueuePair::QueuePair(const ProtectionDomain& domain, Link&& link, CompletionQueue& sends, CompletionQueue& receives,
                     std::uint64_t tag, const QueueLimits& limits) {
  const device::QueuePairSetup setup{Internals::live(domain),
                                     Internals::live(link),
                                     Internals::live(sends),
                                     Internals::live(receives),
                                     tag,
                                     limits};
  const device::Device* device = setup.domain->device.get();
  if (!setup.link->device) throw Error(Errc::invalid_state, "the link is not resolved yet");
  if (setup.link->device.get() != device || setup.sends->device != device || setup.receives->device != device ||
      setup.sends->engine != setup.receives->engine) {
    throw Error(Errc::invalid_argument,
                "the domain, the link and the completion queues must share a device and an engine");
  }
  check_limits(limits, device->attributes);
  state_ = owned_here(setup.sends->engine->create_queue_pair(setup));
  state_->protection = setup.domain.get();
  const Link consumed = std::move(link);
}

void QueuePair::connect(const ConnectOptions& options) { state_->connect(checked(options, *state_)); }
void QueuePair::accept(const ConnectOptions& options) { state_->accept(checked(options, *state_)); }
void QueuePair::disconnect() noexcept { state_->disconnect(); }

Posted QueuePair::post_send(std::span<const SendRequest> requests) noexcept { return state_->post_send(requests); }

Posted QueuePair::post_receive(std::span<const ReceiveRequest> requests) noexcept {
  return state_->post_receive(requests);
}

bool QueuePair::try_now(const SendRequest& request) noexcept { return state_->try_now(request); }

Taken QueuePair::take_now(std::byte first, std::span<std::byte> into) noexcept {
  return state_->take_now(first, into);
}

bool QueuePair::bind(MemoryWindow& window, const MemoryRegion& region, std::span<const std::byte> slice,
                     Access access, std::uint64_t id) {
  device::Window& opening = *Internals::live(window);
  device::Region& memory = *Internals::live(region);
  check_domain(opening.protection, *state_);
  check_domain(memory.protection, *state_);
  const std::uint64_t offset = slice.empty() ? 0 : address_of(slice.data()) - address_of(memory.bytes.data());
  if (!within(offset, slice.size(), memory.bytes.size()))
    throw Error(Errc::invalid_argument, "the slice leaves the region");
  return state_->bind(opening, memory, memory.bytes.subspan(offset, slice.size()),
                      access & (Access::read | Access::write | Access::atomic), id);
}

bool QueuePair::invalidate(MemoryWindow& window, std::uint64_t id) {
  check_domain(Internals::live(window)->protection, *state_);
  return state_->invalidate(*Internals::state(window), id);
}

void QueuePair::allow_large_frames() noexcept { state_->allow_large_frames(); }
const QueueLimits& QueuePair::limits() const noexcept { return state_->limits; }
Transport QueuePair::transport() const noexcept { return state_->transport; }
SocketAddress QueuePair::local_address() const noexcept { return state_->local_address(); }
SocketAddress QueuePair::peer_address() const noexcept { return state_->peer; }

}  // namespace yonder::rdma
