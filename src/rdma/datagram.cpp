#include "base/errors.hpp"
#include "device/routing_header.hpp"
#include "rdma/internals.hpp"

namespace yonder::rdma {

AddressHandle::AddressHandle(const ProtectionDomain& domain, const Endpoint& peer, const Path& path,
                             const Tuning& tuning) {
  const auto& parent = Internals::live(domain);
  require(*parent->device, &Features::by_hand, "datagrams");
  state_ = owned_here(parent->create_address_handle(peer, path, tuning), parent);
  state_->protection = parent.get();
}

Datagram::Datagram(const Completion& completion, std::span<const std::byte> buffer) {
  if (completion.status != Errc::ok || completion.opcode != Opcode::receive ||
      completion.length < routing_header_size) {
    throw Error(Errc::invalid_argument, "the completion is not that of a received datagram");
  }
  if (completion.length > buffer.size()) {
    throw make_error(Errc::invalid_argument, "the datagram and its header have {} bytes, but the buffer has {}",
                     completion.length, buffer.size());
  }
  payload = buffer.first(completion.length).subspan(routing_header_size);
  sender = {.lid = completion.sender_lid, .number = completion.sender_number};
  if (!completion.has_header) return;
  header = buffer.first(routing_header_size);
  sender.gid = device::source_of(buffer.first<routing_header_size>());
}

Membership::Membership(const Device& device, const SocketAddress& group, const JoinOptions& options) {
  const auto& target = Internals::live(device);
  require(*target, &Features::multicast, "multicast");
  if (!Gid::of(group).is_multicast()) {
    throw make_error(Errc::invalid_argument, "{} is not a multicast address: those are in 224.0.0.0/4 and ff00::/8",
                     group.host());
  }
  state_ = owned_here(target->join(group, options));
}

Endpoint Membership::group() const noexcept { return state_->group; }
std::uint32_t Membership::queue_key() const noexcept { return state_->queue_key; }

}  // namespace yonder::rdma
