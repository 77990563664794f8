#pragma once

#include "device/proof_target.hpp"
#include "verbs/engine.hpp"
#include "verbs/gid.hpp"

namespace yonder::verbs {

/// A route or a request. By itself it belongs to no engine, so any thread may use or destroy it.
class Link : public device::Link {
 public:
  Link(const Tuning& settings, Selector wanted);

  void reject(std::span<const std::byte> private_data) noexcept override;
  [[nodiscard]] std::string describe() const override;

  [[nodiscard]] void* native_id() const noexcept override { return identifier ? identifier->get() : nullptr; }

  /// Takes the device, port and addresses from the identifier.
  void learn_device();

  std::unique_ptr<Identifier> identifier;  ///< Null once the link has failed or is used up.
  Tuning tuning;
  Selector selector;
  bool ready = false;
  std::uint8_t port = 0;
  SocketAddress local;
  std::uint8_t reads_out = 255;  ///< What a requesting peer allows.
  std::uint8_t reads_in = 255;
  std::optional<device::ProofTarget> proof_target;
};

/// Throws `invalid_argument` for a value out of range.
void check(const Tuning& tuning);
/// The device that `selector` names. Throws `no_device` if it, or its port, is not there.
std::shared_ptr<Device> find_device(const Selector& selector);
/// The IP addresses that lead to a port. Only their `address` and `interface` are set.
std::vector<rdma::GidEntry> addresses_of(const std::shared_ptr<EventChannel>& manager, const Device& device,
                                         std::uint8_t port);
/// The address to connect from, so as to leave through what `selector` names.
SocketAddress choose_source(const Engine& engine, const Selector& selector, const SocketAddress& peer);

std::shared_ptr<device::Link> make_route(std::shared_ptr<Engine> engine, const SocketAddress& peer,
                                         std::uint64_t tag, const rdma::RouteOptions& options);
std::shared_ptr<device::Listener> make_listener(std::shared_ptr<Engine> engine, const SocketAddress& address,
                                                std::uint64_t tag, const rdma::ListenOptions& options);

}  // namespace yonder::verbs
