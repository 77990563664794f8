#include "dropin/objects.hpp"

namespace yonder::dropin {

SharedReceives::SharedReceives(Domain& parent, const ibv_srq_init_attr& wanted)
    : ibv_srq{},
      queue(Runtime::get().engine, parent.domain, tag(), {wanted.attr.max_wr, std::max(wanted.attr.max_sge, 1U)}) {
  context = parent.context;
  srq_context = wanted.srq_context;
  pd = &parent;
}

void SharedReceives::on_event(rdma::Event& /*event*/) {
  limit = 0;
  owner->events.push({{{.srq = this}, IBV_EVENT_SRQ_LIMIT_REACHED}, this});
}

SharedReceives& create_shared_receives(ibv_pd* domain, ibv_srq_init_attr& wanted) {
  Domain& parent = ours(domain);
  auto& made = Runtime::get().add(std::make_unique<SharedReceives>(parent, wanted), parent.owner, {&parent});
  wanted.attr.max_wr = made.queue.limits().depth;
  wanted.attr.max_sge = made.queue.limits().list_length;
  return made;
}

extern "C" {

ibv_srq* ibv_create_srq(ibv_pd* domain, ibv_srq_init_attr* wanted) {
  return or_null([&] { return &create_shared_receives(domain, *wanted); });
}

int ibv_modify_srq(ibv_srq* queue, ibv_srq_attr* wanted, int mask) {
  return or_errno([&] {
    if ((mask & IBV_SRQ_MAX_WR) != 0) fail_as_unsupported("resizing a shared receive queue");
    if ((mask & IBV_SRQ_LIMIT) == 0) return;
    ours(queue).queue.arm(wanted->srq_limit);
    ours(queue).limit = wanted->srq_limit;
  });
}

int ibv_query_srq(ibv_srq* theirs, ibv_srq_attr* out) {
  const SharedReceives& queue = ours(theirs);
  return or_errno([&] { *out = {queue.queue.limits().depth, queue.queue.limits().list_length, queue.limit}; });
}

int ibv_destroy_srq(ibv_srq* queue) { return destroy(ours(queue)); }

}  // extern "C"
}  // namespace yonder::dropin
