// The connection manager's channels, identifiers and events.
#pragma once

#include <rdma/rdma_cma.h>

#include <array>
#include <memory>

#include "base/bytes.hpp"
#include "verbs/device.hpp"

namespace yonder::verbs {

class Client;

/// A copy of an event, so that the original is acknowledged before its identifier can be destroyed.
struct ManagerEvent {
  Client* client = nullptr;
  rdma_cm_event_type type{};
  int status = 0;
  const ibv_device* device = nullptr;
  Handle<rdma_cm_id, rdma_destroy_id> request;
  std::uint8_t reads_out = 0;  ///< What the peer allows.
  std::uint8_t reads_in = 0;
  rdma::Endpoint group;  ///< With its queue key, for a multicast join.
  std::uint32_t queue_key = 0;
  std::uint8_t private_size = 0;
  std::array<std::byte, 255> private_bytes{};

  [[nodiscard]] Bytes private_data() const noexcept { return {private_bytes.data(), private_size}; }
};

class EventChannel {
 public:
  EventChannel();
  [[nodiscard]] rdma_event_channel* get() const noexcept { return native_.get(); }
  [[nodiscard]] int descriptor() const noexcept { return descriptor_.get(); }
  [[nodiscard]] std::optional<ManagerEvent> next() const noexcept;

 private:
  Handle<rdma_event_channel, rdma_destroy_event_channel> native_;
  Borrowed descriptor_;
};

inline rdma_port_space native_space(rdma::PortSpace space) noexcept {
  return space == rdma::PortSpace::infiniband ? RDMA_PS_IB : RDMA_PS_TCP;
}

/// Destroying that of a request rejects it.
class Identifier {
 public:
  Identifier(std::shared_ptr<EventChannel> channel, Client* client, rdma_port_space space = RDMA_PS_TCP);
  Identifier(std::shared_ptr<EventChannel> channel, Handle<rdma_cm_id, rdma_destroy_id> request) noexcept;
  Identifier(const Identifier&) = delete;
  Identifier& operator=(const Identifier&) = delete;
  ~Identifier() = default;

  [[nodiscard]] rdma_cm_id* get() const noexcept { return native_.get(); }
  /// Later events go to `client`, or nowhere.
  void report_to(Client* client) const noexcept { native_->context = client; }
  void move_to(const std::shared_ptr<EventChannel>& channel);

  /// Returns an errno, or 0.
  [[nodiscard]] int bind(const SocketAddress& address) const noexcept;
  void set_traffic_class(const Tuning& tuning) const;
  /// Null until an address ties the identifier to one.
  [[nodiscard]] std::shared_ptr<Device> device() const;
  /// For messages.
  [[nodiscard]] std::string_view device_name() const noexcept;
  [[nodiscard]] std::uint8_t port() const noexcept { return native_->port_num; }
  [[nodiscard]] SocketAddress local_address() const noexcept;
  [[nodiscard]] SocketAddress peer_address() const noexcept;

 private:
  std::shared_ptr<EventChannel> channel_;
  Handle<rdma_cm_id, rdma_destroy_id> native_;
};

}  // namespace yonder::verbs
