#include "yonder/rdma/native.hpp"

#include "rdma/internals.hpp"

namespace yonder::rdma {
namespace {

template <class Native, class Handle>
Native* handle_of(const Handle& handle) {
  return static_cast<Native*>(Internals::live(handle)->native_handle());
}

template <class Handle>
rdma_cm_id* id_of(const Handle& handle) {
  return static_cast<rdma_cm_id*>(Internals::live(handle)->native_id());
}

}  // namespace

ibv_context* native_handle(const Device& device) { return handle_of<ibv_context>(device); }
ibv_pd* native_handle(const ProtectionDomain& domain) { return handle_of<ibv_pd>(domain); }
ibv_mr* native_handle(const MemoryRegion& region) { return handle_of<ibv_mr>(region); }
ibv_comp_channel* native_handle(const CompletionChannel& channel) { return handle_of<ibv_comp_channel>(channel); }
ibv_cq* native_handle(const CompletionQueue& queue) { return handle_of<ibv_cq>(queue); }
ibv_srq* native_handle(const SharedReceiveQueue& queue) { return handle_of<ibv_srq>(queue); }
ibv_qp* native_handle(const QueuePair& pair) { return handle_of<ibv_qp>(pair); }
ibv_ah* native_handle(const AddressHandle& address) { return handle_of<ibv_ah>(address); }

rdma_cm_id* native_id(const Link& link) { return id_of(link); }
rdma_cm_id* native_id(const Listener& listener) { return id_of(listener); }
rdma_cm_id* native_id(const QueuePair& pair) { return id_of(pair); }
rdma_cm_id* native_id(const Membership& membership) { return id_of(membership); }

}  // namespace yonder::rdma
