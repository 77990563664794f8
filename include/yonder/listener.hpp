#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "yonder/connection.hpp"

namespace yonder {

namespace detail {
class ListenerState;
struct RequestState;
}  // namespace detail

/// A peer that asks to connect. It may move to any thread, for `Context::accept` on any context of the listener's
/// domain. Destroying it rejects it.
class YONDER_API ConnectRequest {
 public:
  ConnectRequest() noexcept;
  ConnectRequest(ConnectRequest&&) noexcept;
  ConnectRequest& operator=(ConnectRequest&&) noexcept;
  ~ConnectRequest();

  [[nodiscard]] SocketAddress peer_address() const;
  /// See `Connection::peer_name`.
  [[nodiscard]] std::string peer_name() const;
  [[nodiscard]] Transport transport() const;
  [[nodiscard]] std::span<const std::byte> private_data() const;

  /// The peer's connect fails with `rejected` and the first 128 bytes of `reason`. Uses the request up.
  void reject(std::string_view reason);

 private:
  friend detail::Internals;
  [[nodiscard]] detail::RequestState& live() const;

  std::unique_ptr<detail::RequestState> state_;
};

/// Listens on one port, on every transport that it can. It belongs to the thread of its context. Destruction frees
/// the port and fails waiting calls with `cancelled`; connections already handed out live on.
class YONDER_API Listener {
 public:
  Listener(Listener&&) noexcept = default;
  Listener& operator=(Listener other) noexcept {
    state_.swap(other.state_);
    return *this;
  }
  ~Listener();

  /// The next connection. A peer that fails its handshake is skipped. Cancelling loses nothing.
  Operation<Connection> accept();
  /// With `ListenOptions::manual_accept`, this takes the place of `accept`.
  Operation<ConnectRequest> next_request();

  /// What a client passes to `connect`: with the real port, and the transport if one was pinned.
  [[nodiscard]] std::string address() const;
  [[nodiscard]] std::vector<Transport> transports() const;
  /// `listening`, or `closed` once the context is gone.
  [[nodiscard]] State state() const;

 private:
  friend detail::Internals;
  explicit Listener(std::shared_ptr<detail::ListenerState> state) noexcept : state_(std::move(state)) {}
  [[nodiscard]] detail::ListenerState& live() const;

  std::shared_ptr<detail::ListenerState> state_;
};

}  // namespace yonder
