// Joins a port to the multicast group of an IP address.
#include <net/if.h>
#include <poll.h>

#include "base/socket_address.hpp"
#include "verbs/addressing.hpp"
#include "verbs/failure.hpp"
#include "verbs/link.hpp"

namespace yonder::verbs {
namespace {

class Membership final : public device::Membership {
 public:
  Membership(std::shared_ptr<Device> nic, const SocketAddress& address, const rdma::JoinOptions& options)
      : nic_(std::move(nic)), address_(address) {
    const Exit exit = find_exit(*nic_, options.path, rdma::Gid::of(address));
    // The kernel's connection manager refuses IPv6 groups on RoCE v2. There, a group's GID is just its address.
    if (exit.gid.type == roce_v2 && address.ipv6) {
      group = {.gid = rdma::Gid::of(address), .number = rdma::multicast_number};
    } else {
      ask_manager(exit, options.timeout);
    }
    if (exit.gid.type == roce_v2) tell_switches(exit.gid.interface);
  }

  [[nodiscard]] void* native_id() const noexcept override { return identifier_ ? identifier_->get() : nullptr; }

 private:
  struct Leave {
    SocketAddress address;
    void operator()(rdma_cm_id* id) const noexcept { rdma_leave_multicast(id, NativeAddress(address).get()); }
  };

  [[nodiscard]] SocketAddress source_for(const Exit& exit, const std::shared_ptr<EventChannel>& manager) const {
    if (exit.roce) return exit.gid.address;
    for (const rdma::GidEntry& entry : addresses_of(manager, *nic_, exit.path.port)) {
      if (entry.address.ipv6 == address_.ipv6) return entry.address;
    }
    throw make_error(Errc::no_device, "cannot join {}: port {} of {} needs an {} address on its IPoIB interface",
                     address_.host(), exit.path.port, nic_->name(), address_.ipv6 ? "IPv6" : "IPv4");
  }

  void ask_manager(const Exit& exit, std::chrono::milliseconds timeout) {
    const auto manager = std::make_shared<EventChannel>();
    identifier_.emplace(manager, nullptr, RDMA_PS_UDP);
    if (const int error = identifier_->bind(source_for(exit, manager))) {
      throw call_error("rdma_bind_addr", nic_->name(), error);
    }
    if (rdma_join_multicast(identifier_->get(), NativeAddress(address_).get(), nullptr) != 0) {
      throw call_error("rdma_join_multicast", nic_->name());
    }
    joined_ = {identifier_->get(), Leave{address_}};
    const auto began = Clock::now();
    std::optional<ManagerEvent> answer;
    while (!(answer = manager->next())) {
      if (std::chrono::floor<std::chrono::milliseconds>(Clock::now() - began) > timeout) {
        throw make_error(Errc::timed_out,
                         "rdma_join_multicast on {}: no answer about {} within {} ms; check the subnet manager",
                         nic_->name(), address_.host(), timeout.count());
      }
      pollfd events{manager->descriptor(), POLLIN, 0};
      ::poll(&events, 1, 10);
    }
    if (answer->type != RDMA_CM_EVENT_MULTICAST_JOIN) {
      throw make_error(Errc::unreachable,
                       "rdma_join_multicast on {}: {} for {}, with status {}; check the subnet manager",
                       nic_->name(), rdma_event_str(answer->type), address_.host(), answer->status);
    }
    group = answer->group;
    queue_key = answer->queue_key;
  }

  /// A socket that joins has the kernel speak IGMP or MLD for us.
  void tell_switches(const std::string& interface) {
    NativeAddress native(address_);
    socket_ = Descriptor(socket(native.get()->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0), "cannot create a socket");
    group_req request{};
    request.gr_interface = if_nametoindex(interface.c_str());
    std::memcpy(&request.gr_group, native.get(), native.length);
    if (setsockopt(socket_.get(), address_.ipv6 ? IPPROTO_IPV6 : IPPROTO_IP, MCAST_JOIN_GROUP, &request,
                   sizeof(request)) != 0) {
      throw system_error(fmt::format("cannot join {} on {}", address_.host(), interface));
    }
  }

  std::shared_ptr<Device> nic_;
  SocketAddress address_;
  std::optional<Identifier> identifier_;
  std::unique_ptr<rdma_cm_id, Leave> joined_{nullptr, Leave{}};
  Descriptor socket_;
};

}  // namespace

std::shared_ptr<device::Membership> join_group(const std::shared_ptr<Device>& device, const SocketAddress& group,
                                               const rdma::JoinOptions& options) {
  return std::make_shared<Membership>(device, group, options);
}

}  // namespace yonder::verbs
