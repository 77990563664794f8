#include "dropin/cm/identifier.hpp"

namespace yonder::dropin {
namespace {

int join_group(Identifier& id, const sockaddr* address, bool receives, void* user) {
  const auto join = [&] {
    require(id.carries_datagrams() && id.verbs != nullptr, "it needs a datagram identifier with a device");
    const rdma::Endpoint group = rdma::Membership(Runtime::get().device, address_from(address)).group();
    if (id.groups.contains(group.gid.bytes)) fail(EADDRINUSE, "the identifier has joined that group already");
    if (receives && id.qp != nullptr) attach(ours(id.qp), group.gid);
    id.groups.emplace(group.gid.bytes, receives);
    auto event = Identifier::make_event(id, RDMA_CM_EVENT_MULTICAST_JOIN);
    event->param.ud = {user, 0, route_to(group.gid), group.number, RDMA_UDP_QKEY};
    id.events->push(std::move(event));
  };
  return or_errno(join) != 0 ? -1 : await_outcome(id);
}

}  // namespace

extern "C" {

int rdma_join_multicast(rdma_cm_id* id, sockaddr* address, void* user) {
  return join_group(ours(id), address, true, user);
}

int rdma_join_multicast_ex(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* wanted, void* user) {
  if (wanted->comp_mask == (RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS) &&
      wanted->join_flags < RDMA_MC_JOIN_FLAG_RESERVED) {
    return join_group(ours(id), wanted->addr, wanted->join_flags == RDMA_MC_JOIN_FLAG_FULLMEMBER, user);
  }
  errno = EINVAL;
  return -1;
}

int rdma_leave_multicast(rdma_cm_id* id, sockaddr* address) {
  return or_minus_one([&] {
    const rdma::Gid group = rdma::Gid::of(address_from(address));
    if (ours(id).groups.erase(group.bytes) == 0) fail(EADDRNOTAVAIL, "the identifier has not joined that group");
    if (id->qp != nullptr && ours(id->qp).groups.contains(group.bytes)) detach(ours(id->qp), group);
  });
}

}  // extern "C"
}  // namespace yonder::dropin
