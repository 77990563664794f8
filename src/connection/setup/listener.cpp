#include "connection/setup/listener_state.hpp"

namespace yonder {

ConnectRequest::ConnectRequest() noexcept = default;
ConnectRequest::ConnectRequest(ConnectRequest&&) noexcept = default;
ConnectRequest& ConnectRequest::operator=(ConnectRequest&&) noexcept = default;
ConnectRequest::~ConnectRequest() = default;

detail::RequestState& ConnectRequest::live() const {
  if (!state_) throw Error(Errc::invalid_state, "the ConnectRequest is empty or used up");
  return *state_;
}

SocketAddress ConnectRequest::peer_address() const { return live().link.peer_address(); }
std::string ConnectRequest::peer_name() const { return live().link.peer_name(); }
Transport ConnectRequest::transport() const { return live().link.transport(); }
std::span<const std::byte> ConnectRequest::private_data() const { return live().private_data; }

void ConnectRequest::reject(std::string_view reason) {
  live().link.reject(detail::managed::encode_reason(reason));
  state_.reset();
}

Listener::~Listener() {
  if (state_ && !state_->inherited()) state_->close();
}

detail::ListenerState& Listener::live() const {
  if (!state_) throw Error(Errc::invalid_state, "the Listener was moved from");
  return *state_;
}

Operation<Connection> Listener::accept() { return live().accept(); }
Operation<ConnectRequest> Listener::next_request() { return live().next_request(); }
std::string Listener::address() const { return live().address.to_string(); }
std::vector<Transport> Listener::transports() const { return live().transports; }
State Listener::state() const { return live().listening() ? State::listening : State::closed; }

}  // namespace yonder
