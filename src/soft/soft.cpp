#include "soft/soft.hpp"

#include <limits>

#include "soft/iwarp/handshake.hpp"
#include "soft/queues/manual_queue_pair.hpp"
#include "soft/setup/listener.hpp"
#include "soft/shm/handshake.hpp"

namespace yonder::soft {
namespace {

class Device final : public device::Device {
 public:
  Device() {
    attributes.name = "soft";
    attributes.soft = true;
    attributes.capabilities = {.atomics = true, .host_atomics = true, .private_grants = true};
    attributes.features = {.by_hand = true, .multicast = true, .immediate_data = true, .shared_receives = true};
    attributes.limits = {.queue_depth = 1 << 15,  // The shm wire numbers requests in 16 bits.
                         .completion_depth = 1 << 26,
                         .list_length = 32,
                         .reads_in_flight = max_reads_in_flight,
                         .queue_pairs = 1 << 17,
                         .regions = KeyTable::max_keys,
                         .region_size = std::numeric_limits<std::int64_t>::max(),
                         .request_size = max_request_size,
                         .shared_receive_depth = 1 << 20};
  }

  std::shared_ptr<device::ProtectionDomain> create_protection_domain(GrantMethod /*grants*/,
                                                                     PcieOrdering /*ordering*/) override {
    auto domain = std::make_shared<ProtectionDomain>();
    domain->device = the_device();
    domain->capabilities = attributes.capabilities;
    return domain;
  }

  [[nodiscard]] std::vector<rdma::PortAttributes> ports() const override { return {describe_port()}; }

  /// IP multicast has sockets as members, not ports, so the host joins when a queue pair attaches.
  std::shared_ptr<device::Membership> join(const SocketAddress& group, const rdma::JoinOptions& options) override {
    const Egress checked(options.path);
    auto membership = std::make_shared<device::Membership>();
    membership->group = {.gid = rdma::Gid::of(group), .number = rdma::multicast_number};
    return membership;
  }
};

class Engine final : public device::Engine {
 public:
  explicit Engine(const rdma::EngineOptions& options) : reactor_(std::make_shared<Reactor>(options)) {}

  std::shared_ptr<device::Channel> create_channel(const std::shared_ptr<device::Device>& /*device*/) override {
    return std::make_shared<Channel>(reactor_);
  }

  std::shared_ptr<device::CompletionQueue> create_completion_queue(
      const std::shared_ptr<device::Device>& /*device*/, std::uint32_t depth,
      std::shared_ptr<device::Channel> channel, std::uint64_t tag) override {
    return std::make_shared<CompletionQueue>(reactor_, depth, std::static_pointer_cast<Channel>(channel), tag);
  }

  std::shared_ptr<device::QueuePair> create_queue_pair(const device::QueuePairSetup& setup) override {
    if (!setup.link) return std::make_shared<ManualQueuePair>(reactor_, numbers_, setup);
    return std::make_shared<QueuePair>(reactor_, numbers_, setup);
  }

  std::shared_ptr<device::SharedReceiveQueue> create_shared_receive_queue(
      const std::shared_ptr<device::ProtectionDomain>& domain, std::uint64_t tag,
      const rdma::SharedReceiveLimits& limits) override {
    return std::make_shared<SharedReceiveQueue>(reactor_, domain, tag, limits);
  }

  std::shared_ptr<device::Link> resolve(Transport transport, const SocketAddress& peer, std::uint64_t tag,
                                        const rdma::RouteOptions& options) override {
    auto route = std::make_shared<Route>(reactor_, options);
    route->transport = transport;
    route->device = the_device();
    route->peer = peer;
    if (transport == Transport::shm && !options.socket_path.empty())
      route->peer_name = "shm://" + options.socket_path;
    route->tuning = options.tuning;
    route->keys = PresharedKeys::load(options.key_file);
    const BiasedLock::Guard guard(reactor_->lock());
    reactor_->report(route->pending_events[0], {.type = rdma::EventType::address_resolved, .tag = tag});
    reactor_->report(route->pending_events[1], {.type = rdma::EventType::route_resolved, .tag = tag});
    return route;
  }

  std::shared_ptr<device::Listener> listen(Transport transport, const SocketAddress& address, std::uint64_t tag,
                                           const rdma::ListenOptions& options) override {
    return create_listener(reactor_, protocol_of(transport), address, tag, options);
  }

  std::optional<device::Event> poll() override { return reactor_->poll(); }
  void flush() noexcept override { reactor_->flush(); }
  [[nodiscard]] std::uint64_t activity() const noexcept override { return reactor_->activity(); }
  [[nodiscard]] bool polls_sockets() const noexcept override { return reactor_->polls_sockets(); }
  [[nodiscard]] std::span<const int> descriptors() const noexcept override { return reactor_->descriptors(); }
  bool arm(bool sleeping) noexcept override { return reactor_->arm(sleeping); }
  void disarm() noexcept override { reactor_->disarm(); }
  bool sleep(std::optional<std::chrono::nanoseconds> timeout, int interrupt,
             const std::atomic<bool>& interrupted) noexcept override {
    return reactor_->sleep(timeout, interrupt, interrupted);
  }
  int event_descriptor() { return reactor_->event_descriptor(); }

 private:
  std::shared_ptr<Reactor> reactor_;
  std::shared_ptr<NumberAllocator> numbers_ = std::make_shared<NumberAllocator>();
};

}  // namespace

const Protocol& protocol_of(Transport transport) noexcept {
  return transport == Transport::shm ? shm::protocol : iwarp::protocol;
}

std::shared_ptr<device::Device> the_device() {
  // Never destroyed: a standby thread may ask for it while the process exits.
  static auto* const device = new Device;
  return {std::shared_ptr<void>(), device};
}

std::shared_ptr<device::Engine> create_engine(const rdma::EngineOptions& options) {
  return std::make_shared<Engine>(options);
}

std::shared_ptr<device::Region> map_file(device::ProtectionDomain& domain, const device::AdoptedFile& file) {
  return static_cast<ProtectionDomain&>(domain).map_file(file);
}

int event_descriptor_of(device::Engine& engine) { return static_cast<Engine&>(engine).event_descriptor(); }

SocketAddress local_address_of(const device::Link& link) noexcept { return static_cast<const Link&>(link).local; }

}  // namespace yonder::soft
