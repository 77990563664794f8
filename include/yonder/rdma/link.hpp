#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "yonder/rdma/device.hpp"

namespace yonder::device {
class Link;
class Listener;
}  // namespace yonder::device

namespace yonder::rdma {

class Engine;

/// A connection in the making: a route to a listener, or a request from a peer. A `QueuePair` consumes it. A
/// request may move to another thread and be accepted on any engine; destroying it rejects it.
class YONDER_API Link {
 public:
  /// Starts to resolve a route. Events with `tag` follow: `address_resolved` and `route_resolved`, or
  /// `connect_failed`.
  Link(Engine& engine, Transport transport, const SocketAddress& peer, std::uint64_t tag,
       const RouteOptions& options = {});
  Link(Link&&) noexcept = default;
  Link& operator=(Link&&) noexcept = default;
  ~Link() = default;

  [[nodiscard]] Transport transport() const noexcept;
  /// Known for a request, and once the address is resolved.
  [[nodiscard]] Device device() const;
  [[nodiscard]] SocketAddress peer_address() const noexcept;
  /// For messages: the peer's address or path, or for a request on shm its process, like "process 4242 (python3)".
  [[nodiscard]] std::string peer_name() const;
  /// Which device, port and GID were chosen, and why.
  [[nodiscard]] std::string describe() const;

  /// Turns a request down, with at most `max_reject_data` bytes.
  void reject(std::span<const std::byte> private_data = {}) noexcept;

 private:
  friend Internals;
  explicit Link(std::shared_ptr<device::Link> state) noexcept : state_(std::move(state)) {}
  std::shared_ptr<device::Link> state_;
};

/// Listens on one transport, and reports each request as a `connect_request` event with `tag`.
class YONDER_API Listener {
 public:
  Listener(Engine& engine, Transport transport, const SocketAddress& address, std::uint64_t tag,
           const ListenOptions& options = {});
  Listener(Listener&&) noexcept = default;
  Listener& operator=(Listener&&) noexcept = default;
  ~Listener() = default;

  /// With the real port, if port 0 was asked for.
  [[nodiscard]] SocketAddress address() const noexcept;

 private:
  friend Internals;
  std::shared_ptr<device::Listener> state_;
};

}  // namespace yonder::rdma
