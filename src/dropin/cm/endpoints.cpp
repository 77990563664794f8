// The calls that make an identifier's queues for it.
#include <rdma/rdma_verbs.h>

#include "dropin/cm/identifier.hpp"

namespace yonder::dropin {
namespace {

/// Gives `wanted` a completion queue with a channel of its own, unless it has one.
void supply_completions(Identifier& id, ibv_cq*& wanted, std::uint32_t depth, ibv_cq*& own,
                        ibv_comp_channel*& channel) {
  if (wanted != nullptr) return;
  Context& context = ours(id.verbs);
  if (channel == nullptr) channel = &create_channel(context);
  if (own == nullptr) {
    own = create_completions(context, {std::max(depth, 1U), static_cast<rdma_cm_id*>(&id), channel, 0, 0, 0, 0, {}})
              .plain();
  }
  wanted = own;
}

/// A program may put its own queues and channels in the identifier, the same one twice or one that others use.
template <class Theirs>
void destroy_if_unused(Theirs*& sends, Theirs*& receives) {
  if (sends == receives) sends = nullptr;
  for (Theirs** own : {&sends, &receives}) {
    Object* object = ours_or_null(std::exchange(*own, nullptr));
    if (object != nullptr && object->users == 0) Runtime::get().destroy(*object);
  }
}

void destroy_queues(Identifier& id) {
  if (id.qp != nullptr) Runtime::get().destroy(ours(id.qp));
  destroy_if_unused(id.send_cq, id.recv_cq);
  destroy_if_unused(id.send_cq_channel, id.recv_cq_channel);
}

void create_queues(Identifier& id, ibv_qp_init_attr_ex& wanted) {
  require(id.verbs != nullptr && id.watched == nullptr, "the identifier has no device yet, or has a queue pair");
  if ((wanted.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || wanted.pd == nullptr) wanted.pd = id.pd;
  wanted.comp_mask |= IBV_QP_INIT_ATTR_PD;
  if (wanted.srq == nullptr) wanted.srq = id.srq;
  require(wanted.pd->context == id.verbs, "the protection domain is not of the identifier's context");
  if (wanted.qp_type == IBV_QPT_UC) fail_as_unsupported("a UC queue pair with the connection manager");
  if (id.ps == RDMA_PS_IB) id.qp_type = wanted.qp_type;
  require(id.carries_datagrams() == (wanted.qp_type == IBV_QPT_UD), "the type does not suit the port space");
  try {
    const std::uint32_t receives =
        wanted.srq == nullptr ? wanted.cap.max_recv_wr : ours(wanted.srq).queue.limits().depth;
    supply_completions(id, wanted.send_cq, wanted.cap.max_send_wr, id.send_cq, id.send_cq_channel);
    supply_completions(id, wanted.recv_cq, receives, id.recv_cq, id.recv_cq_channel);
    Pair& pair = create_pair(wanted);
    id.qp = &pair.qp_base;
    id.watch(pair);
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      int mask = 0;
      const ibv_qp_attr attributes = attributes_for(id, state, mask);
      if (state == IBV_QPS_INIT || id.carries_datagrams()) pair.modify(attributes, mask);
    }
    for (const auto& [group, member] : id.groups) {
      if (member) attach(pair, {group});
    }
  } catch (...) {
    destroy_queues(id);
    throw;
  }
  id.pd = wanted.pd;
}

/// Keeps errno.
int give_up_endpoint(rdma_cm_id* id) {
  const int error = errno;
  rdma_destroy_ep(id);
  errno = error;
  return -1;
}

}  // namespace

extern "C" {

int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* wanted) {
  return or_minus_one([&] { create_queues(ours(id), *wanted); });
}

int rdma_create_qp(rdma_cm_id* id, ibv_pd* domain, ibv_qp_init_attr* wanted) {
  ibv_qp_init_attr_ex whole = extended(*wanted, domain);
  if (rdma_create_qp_ex(id, &whole) != 0) return -1;
  std::memcpy(wanted, &whole, offsetof(ibv_qp_init_attr_ex, comp_mask));
  return 0;
}

void rdma_destroy_qp(rdma_cm_id* id) {
  or_errno([&] { destroy_queues(ours(id)); });
}

int rdma_create_srq(rdma_cm_id* id, ibv_pd* domain, ibv_srq_init_attr* wanted) {
  return or_minus_one([&] {
    require(id->verbs != nullptr && id->srq == nullptr, "the identifier has no device yet, or has such a queue");
    id->srq = &create_shared_receives(domain != nullptr ? domain : id->pd, *wanted);
    id->pd = id->srq->pd;
  });
}

int rdma_create_srq_ex(rdma_cm_id* id, ibv_srq_init_attr_ex* wanted) {
  if ((wanted->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0 && wanted->srq_type != IBV_SRQT_BASIC) {
    unsupported("rdma_create_srq_ex for XRC or tag matching");
    return -1;
  }
  ibv_srq_init_attr basic{wanted->srq_context, wanted->attr};
  const int result =
      rdma_create_srq(id, (wanted->comp_mask & IBV_SRQ_INIT_ATTR_PD) != 0 ? wanted->pd : nullptr, &basic);
  wanted->attr = basic.attr;
  return result;
}

void rdma_destroy_srq(rdma_cm_id* id) {
  if (id->srq != nullptr && destroy(ours(id->srq)) == 0) id->srq = nullptr;
}

int rdma_create_ep(rdma_cm_id** out, rdma_addrinfo* entry, ibv_pd* domain, ibv_qp_init_attr* wanted) {
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(nullptr, &id, nullptr, static_cast<rdma_port_space>(entry->ai_port_space)) != 0) return -1;
  if (entry->ai_qp_type != 0) id->qp_type = static_cast<ibv_qp_type>(entry->ai_qp_type);
  if (wanted != nullptr) wanted->qp_type = id->qp_type;
  if ((entry->ai_flags & RAI_PASSIVE) != 0) {
    if (rdma_bind_addr(id, entry->ai_src_addr) != 0) return give_up_endpoint(id);
    if (domain != nullptr) id->pd = domain;
    if (wanted != nullptr) ours(id).pair_for_requests = *wanted;
  } else if (rdma_resolve_addr(id, entry->ai_src_addr, entry->ai_dst_addr, 0) != 0 ||
             rdma_resolve_route(id, 0) != 0 || (wanted != nullptr && rdma_create_qp(id, domain, wanted) != 0)) {
    return give_up_endpoint(id);
  }
  *out = id;
  return 0;
}

int rdma_get_request(rdma_cm_id* theirs, rdma_cm_id** out) {
  Identifier& listener = ours(theirs);
  const auto check = [&] {
    require(listener.synchronous && listener.state == Identifier::State::listening,
            "rdma_get_request needs a synchronous identifier that listens");
  };
  rdma_cm_event* event = nullptr;
  if (or_errno(check) != 0 || rdma_get_cm_event(listener.channel, &event) != 0) return -1;
  rdma_cm_id* id = event->id;
  id->event = event;
  std::optional<ibv_qp_init_attr> wanted = listener.pair_for_requests;
  if (wanted && rdma_create_qp(id, listener.pd, &*wanted) != 0) return give_up_endpoint(id);
  *out = id;
  return 0;
}

void rdma_destroy_ep(rdma_cm_id* id) {
  rdma_destroy_qp(id);
  rdma_destroy_srq(id);
  rdma_destroy_id(id);
}

}  // extern "C"
}  // namespace yonder::dropin
