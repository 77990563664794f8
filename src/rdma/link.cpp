#include "base/errors.hpp"
#include "base/preshared_keys.hpp"
#include "rdma/engine_state.hpp"
#include "rdma/internals.hpp"

namespace yonder::rdma {

Link::Link(Engine& engine, Transport transport, const SocketAddress& peer, std::uint64_t tag,
           const RouteOptions& options) {
  if (transport == Transport::verbs) refuse_with_key(options.key_file, "verbs");
  const auto& parent = Internals::live(engine);
  state_ = owned_here(parent->part(transport != Transport::verbs).resolve(transport, peer, tag, options), parent);
}

Transport Link::transport() const noexcept { return state_->transport; }

Device Link::device() const {
  if (!Internals::live(*this)->device) throw Error(Errc::invalid_state, "the link's address is not resolved yet");
  return Internals::wrap<Device>(state_->device);
}

SocketAddress Link::peer_address() const noexcept { return state_->peer; }

std::string Link::peer_name() const {
  const auto& link = Internals::live(*this);
  return link->peer_name.empty() ? link->peer.to_string() : link->peer_name;
}

std::string Link::describe() const { return Internals::live(*this)->describe(); }

void Link::reject(std::span<const std::byte> private_data) noexcept {
  if (!state_ || !state_->incoming) return;
  std::exchange(state_, nullptr)->reject(private_data.first(std::min(private_data.size(), max_reject_data)));
}

Listener::Listener(Engine& engine, Transport transport, const SocketAddress& address, std::uint64_t tag,
                   const ListenOptions& options) {
  if (options.backlog == 0 || options.max_handshakes == 0) {
    throw Error(Errc::invalid_argument, "backlog and max_handshakes must be at least 1");
  }
  if (transport == Transport::verbs) refuse_with_key(options.key_file, "verbs");
  const auto& parent = Internals::live(engine);
  state_ = owned_here(parent->part(transport != Transport::verbs).listen(transport, address, tag, options), parent);
}

SocketAddress Listener::address() const noexcept { return state_->address; }

}  // namespace yonder::rdma
