// Resolves an address to a device, and then to a path.
#include <endian.h>

#include <climits>

#include "base/socket_address.hpp"
#include "verbs/failure.hpp"
#include "verbs/link.hpp"

namespace yonder::verbs {
namespace {

/// The path as the kernel takes it (IBA volume 1, 15.2.5.16), with another MTU.
ibv_path_data with_mtu(const ibv_sa_path_rec& path, std::uint16_t mtu) noexcept {
  constexpr unsigned exactly = 2U << 6;
  ibv_path_data data{};
  data.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
  data.path.dgid = path.dgid;
  data.path.sgid = path.sgid;
  data.path.dlid = path.dlid;
  data.path.slid = path.slid;
  data.path.flowlabel_hoplimit = htobe32(be32toh(path.flow_label) << 8 | path.hop_limit);
  data.path.tclass = path.traffic_class;
  data.path.reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1;
  data.path.pkey = path.pkey;
  data.path.qosclass_sl = htobe16(path.sl);
  data.path.mtu = static_cast<std::uint8_t>(exactly | static_cast<unsigned>(std::countr_zero(mtu) - 7));
  data.path.rate = static_cast<std::uint8_t>(exactly | path.rate);
  data.path.packetlifetime = static_cast<std::uint8_t>(exactly | path.packet_life_time);
  return data;
}

class Route final : public Link, private Client {
 public:
  Route(std::shared_ptr<Engine> owner, const SocketAddress& target, std::uint64_t tag,
        const rdma::RouteOptions& options)
      : Link(options.tuning, Selector::parse(options.device)),
        Client(std::move(owner), tag),
        source_(options.source),
        space_(native_space(options.port_space)),
        reserved_port_(options.reserved_port),
        timeout_ms_(static_cast<int>(std::clamp<std::int64_t>(options.timeout.count(), 1, INT_MAX))) {
    check(tuning);
    peer = target;
    set_deadline(options.timeout);
    try {
      if (!selector.name.empty() && (!source_ || source_->is_wildcard())) {
        const std::uint16_t source_port = source_ ? source_->port : 0;
        source_ = choose_source(engine(), selector, peer);
        source_->port = source_port;
      }
      resolve_address();
    } catch (const Error& error) {
      fail(error);
    }
  }

  ~Route() override {
    const auto lock = engine().lock();
    leave();
    identifier.reset();
  }

 private:
  void handle(ManagerEvent& event) override {
    switch (event.type) {
      case RDMA_CM_EVENT_ADDR_RESOLVED: return resolve_route();
      case RDMA_CM_EVENT_ROUTE_RESOLVED: return finish();
      case RDMA_CM_EVENT_ADDR_ERROR: throw resolution_error(-event.status);
      case RDMA_CM_EVENT_ROUTE_ERROR:
        throw make_error(Errc::unreachable,
                         "rdma_resolve_route on {}: no path leads to {}; check the subnet manager",
                         identifier->device_name(), peer.host());
      case RDMA_CM_EVENT_DEVICE_REMOVAL: throw call_error("rdma_resolve_route", identifier->device_name(), EIO);
      default: return;
    }
  }

  void fail(const Error& error) noexcept override {
    cancel_deadline();
    identifier.reset();
    report({.type = rdma::EventType::connect_failed, .error = error.with(Scope::connection)});
  }

  void expire() noexcept override {
    fail(make_error(Errc::timed_out, "{} on {}: no answer about {} within {} ms; check the address and the link",
                    device ? "rdma_resolve_route" : "rdma_resolve_addr", identifier->device_name(), peer.host(),
                    timeout_ms_));
  }

  [[nodiscard]] Error resolution_error(int number) const noexcept {
    if (number == ENODEV || number == EADDRNOTAVAIL) {
      return make_error(Errc::no_device,
                        "rdma_resolve_addr: the route to {} leaves through no RDMA device; use an address on a "
                        "network that `yonder info` shows",
                        peer.host());
    }
    // Here a time-out means that no neighbour answered.
    return call_error("rdma_resolve_addr", identifier->device_name(), number == ETIMEDOUT ? EHOSTUNREACH : number);
  }

  void bind_source() {
    SocketAddress address = source_.value_or(SocketAddress{.ipv6 = peer.ipv6});
    if (reserved_port_) address.port = highest_reserved_port;
    int error = identifier->bind(address);
    while (error == EADDRINUSE && reserved_port_ && address.port-- > lowest_reserved_port) {
      error = identifier->bind(address);
    }
    if (error == ENODEV) {
      throw make_error(Errc::no_device,
                       "rdma_bind_addr: no RDMA device has the source address {}; see `yonder info`",
                       address.host());
    }
    if (error != 0) throw call_error("rdma_bind_addr to " + address.to_string(), identifier->device_name(), error);
  }

  void resolve_address() {
    identifier.reset();
    identifier = std::make_unique<Identifier>(engine().manager(), static_cast<Client*>(this), space_);
    identifier->set_traffic_class(tuning);
    if (source_ || reserved_port_) bind_source();
    if (rdma_resolve_addr(identifier->get(), nullptr, NativeAddress(peer).get(), timeout_ms_) != 0) {
      throw resolution_error(errno);
    }
  }

  void resolve_route() {
    learn_device();
    if (!selector.name.empty() &&
        (device->attributes.name != selector.name || port != selector.port.value_or(port))) {
      throw make_error(Errc::no_device,
                       "the source address {} leads to {} port {}, not to {}; leave one of them out", local.host(),
                       device->attributes.name, port, selector.name);
    }
    if (path_) {
      if (rdma_set_option(identifier->get(), RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &*path_, sizeof(*path_)) == 0)
        return;
      throw call_error("rdma_set_option for the path MTU", identifier->device_name());
    }
    report({.type = rdma::EventType::address_resolved});
    if (rdma_resolve_route(identifier->get(), timeout_ms_) != 0) {
      throw call_error("rdma_resolve_route", identifier->device_name());
    }
  }

  void finish() {
    const rdma_route& route = identifier->get()->route;
    const unsigned mtu = route.num_paths > 0 ? 128U << route.path_rec->mtu : 0;
    if (mtu != 0 && tuning.path_mtu > mtu) {
      throw make_error(Errc::invalid_argument,
                       "path_mtu is {}, but the route from {} carries {}; raise the MTU of the link",
                       tuning.path_mtu, identifier->device_name(), mtu);
    }
    // Both ends must agree on the MTU, so it has to be in the path that the request carries. Only an identifier
    // with no path yet accepts one.
    if (!path_ && tuning.path_mtu != 0 && tuning.path_mtu < mtu) {
      path_ = with_mtu(*route.path_rec, tuning.path_mtu);
      return resolve_address();
    }
    cancel_deadline();
    ready = true;
    report({.type = rdma::EventType::route_resolved});
  }

  std::optional<SocketAddress> source_;
  rdma_port_space space_;
  bool reserved_port_;
  int timeout_ms_;
  std::optional<ibv_path_data> path_;
};

}  // namespace

std::shared_ptr<device::Link> make_route(std::shared_ptr<Engine> engine, const SocketAddress& peer,
                                         std::uint64_t tag, const rdma::RouteOptions& options) {
  return std::make_shared<Route>(std::move(engine), peer, tag, options);
}

}  // namespace yonder::verbs
