// The way to rdma-core's own objects, for what yonder does not wrap. No other header includes this one.
//
// Each function gives null on the soft device, and where the object has no such handle now. yonder still owns the
// handle: do not destroy it, post to it, poll it or take its events.
#pragma once

#include "yonder/rdma.hpp"

struct ibv_ah;
struct ibv_comp_channel;
struct ibv_context;
struct ibv_cq;
struct ibv_mr;
struct ibv_pd;
struct ibv_qp;
struct ibv_srq;
struct rdma_cm_id;

namespace yonder::rdma {

YONDER_API ibv_context* native_handle(const Device& device);
YONDER_API ibv_pd* native_handle(const ProtectionDomain& domain);
YONDER_API ibv_mr* native_handle(const MemoryRegion& region);
YONDER_API ibv_comp_channel* native_handle(const CompletionChannel& channel);
YONDER_API ibv_cq* native_handle(const CompletionQueue& queue);
YONDER_API ibv_srq* native_handle(const SharedReceiveQueue& queue);
YONDER_API ibv_qp* native_handle(const QueuePair& pair);
YONDER_API ibv_ah* native_handle(const AddressHandle& address);

/// The connection manager's id.
YONDER_API rdma_cm_id* native_id(const Link& link);
YONDER_API rdma_cm_id* native_id(const Listener& listener);
YONDER_API rdma_cm_id* native_id(const QueuePair& pair);
YONDER_API rdma_cm_id* native_id(const Membership& membership);

}  // namespace yonder::rdma
