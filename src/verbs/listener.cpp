#include <algorithm>
#include <climits>

#include "base/log.hpp"
#include "base/socket_address.hpp"
#include "verbs/failure.hpp"
#include "verbs/link.hpp"

namespace yonder::verbs {
namespace {

class Listener final : public device::Listener, private Client {
 public:
  Listener(std::shared_ptr<Engine> owner, const SocketAddress& wanted, std::uint64_t tag,
           const rdma::ListenOptions& options)
      : Client(std::move(owner), tag),
        tuning_(options.tuning),
        selector_(Selector::parse(options.device)),
        space_(native_space(options.port_space)),
        backlog_(static_cast<int>(std::clamp<std::uint32_t>(options.backlog, 1, INT_MAX))) {
    check(tuning_);
    // The kernel would take it for the wildcard, and let in the whole fabric.
    if (is_loopback(wanted)) throw no_device_has(wanted);
    if (!selector_.name.empty()) device_ = find_device(selector_);
    if (selector_.gid) find_gid_address();
    // A port that is free for RDMA may be taken in the other family, or for TCP.
    for (int attempts = wanted.port == 0 ? 16 : 1;;) {
      try {
        listen(wanted);
        return;
      } catch (const Error& error) {
        if (code_of(error) != Errc::address_in_use || --attempts == 0) throw;
        identifiers_.clear();
      }
    }
  }

  ~Listener() override {
    const auto lock = engine().lock();
    leave();
    identifiers_.clear();
  }

  /// A listener on every interface has one for each family, and this is that of IPv4.
  [[nodiscard]] void* native_id() const noexcept override { return identifiers_.front()->get(); }

 private:
  static Error no_device_has(const SocketAddress& wanted) {
    return make_error(Errc::no_device,
                      "cannot listen on {} with verbs: no RDMA device has that address; use one that `yonder info` "
                      "shows, or every interface",
                      wanted.to_string());
  }

  void find_gid_address() {
    const rdma::PortAttributes port = device_->port(selector_.port.value_or(1));
    const auto entry = std::ranges::find(port.gids, selector_.gid, &rdma::GidEntry::index);
    if (entry == port.gids.end()) {
      throw make_error(Errc::no_device, "{} has no GID {}; `yonder info` lists those it has", selector_.name,
                       selector_.gid.value_or(0));
    }
    if (entry->type.starts_with("RoCE")) gid_address_ = entry->address;
  }

  void listen(const SocketAddress& wanted) {
    address = wanted;
    if (!wanted.ipv6 || !wanted.is_wildcard()) {
      address.port = listen_on(wanted);
      return;
    }
    // One identifier for each family: iWARP drivers do not map IPv4 into IPv6.
    address.port = listen_on({.port = wanted.port});
    try {
      listen_on(address);
    } catch (const Error& error) {
      if (error.native() != EAFNOSUPPORT) throw;
    }
  }

  std::uint16_t listen_on(const SocketAddress& local) {
    auto identifier = std::make_unique<Identifier>(engine().manager(), static_cast<Client*>(this), space_);
    identifier->set_traffic_class(tuning_);
    int one_family = 1;
    rdma_set_option(identifier->get(), RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &one_family, sizeof(one_family));
    if (const int error = identifier->bind(local)) {
      if (error == ENODEV) throw no_device_has(local);
      throw call_error("rdma_bind_addr to " + local.to_string(), identifier->device_name(), error);
    }
    if (!local.is_wildcard() && !admits(*identifier)) {
      throw make_error(Errc::no_device,
                       "cannot listen on {}: it is on {} port {}, not what the device option names",
                       local.to_string(), identifier->device_name(), identifier->port());
    }
    if (rdma_listen(identifier->get(), backlog_) != 0) {
      const int error = errno;
      if (error != EADDRINUSE) throw call_error("rdma_listen", identifier->device_name(), error);
      throw Error(
          Errc::address_in_use,
          fmt::format("rdma_listen on {}: port {} is taken; an iWARP device such as siw shares its ports with "
                      "TCP, so choose one that no TCP listener has",
                      identifier->device_name(), identifier->local_address().port),
          Scope::operation, error);
    }
    return identifiers_.emplace_back(std::move(identifier))->local_address().port;
  }

  [[nodiscard]] bool admits(const Identifier& identifier) const noexcept {
    if (!device_) return true;
    return identifier.device_name() == device_->name() &&
           identifier.port() == selector_.port.value_or(identifier.port()) &&
           (!gid_address_ || same_host(identifier.local_address(), *gid_address_));
  }

  void handle(ManagerEvent& event) override {
    if (!event.request) return;
    auto link = std::make_shared<Link>(tuning_, selector_);
    link->identifier = std::make_unique<Identifier>(engine().manager(), std::move(event.request));
    if (!admits(*link->identifier)) return;
    link->incoming = link->ready = true;
    link->learn_device();
    link->peer = link->identifier->peer_address();
    link->reads_out = event.reads_out;
    link->reads_in = event.reads_in;
    reserve_report();
    Bytes data = event.private_data();
    if (static_cast<Device&>(*link->device).traits.iwarp) link->proof_target = device::ProofTarget::take_from(data);
    report({.type = rdma::EventType::connect_request,
            .private_data = {data.begin(), data.end()},
            .request = std::move(link)});
  }

  /// Only the one request is lost.
  void fail(const Error& error) noexcept override {
    log::write(log::Area::verbs, log::Level::warn, "a request was dropped: {}", error.what());
  }

  Tuning tuning_;
  Selector selector_;
  rdma_port_space space_;
  int backlog_;
  std::shared_ptr<Device> device_;
  std::optional<SocketAddress> gid_address_;
  std::vector<std::unique_ptr<Identifier>> identifiers_;
};

}  // namespace

std::shared_ptr<device::Listener> make_listener(std::shared_ptr<Engine> engine, const SocketAddress& address,
                                                std::uint64_t tag, const rdma::ListenOptions& options) {
  return std::make_shared<Listener>(std::move(engine), address, tag, options);
}

}  // namespace yonder::verbs
