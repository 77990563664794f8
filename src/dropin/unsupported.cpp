// Every other call that could be given one of our objects. The system's library would take it for its own.
#include <rdma/rsocket.h>

#include "dropin/call_name.hpp"
#include "dropin/objects.hpp"

namespace yonder::dropin {
namespace {

template <CallName Name, class Result, class... Arguments>
void refuses(Result (*&call)(Arguments...)) noexcept {
  call = [](Arguments...) -> Result {
    const int error = unsupported(Name.text);
    if constexpr (std::is_pointer_v<Result>) {
      static_cast<void>(error);
      return nullptr;
    } else {
      return error;
    }
  };
}

std::nullptr_t no_object(const char* call) noexcept {
  unsupported(call);
  return nullptr;
}

int minus_one(const char* call) noexcept {
  unsupported(call);
  return -1;
}

}  // namespace

/// Calls on objects that cannot be made need no entry.
void install_refusals(Context& context) noexcept {
  refuses<"ibv_advise_mr">(context.advise_mr);
  refuses<"ibv_alloc_null_mr">(context.alloc_null_mr);
  refuses<"ibv_create_counters">(context.create_counters);
  refuses<"ibv_reg_dm_mr">(context.reg_dm_mr);
  refuses<"ibv_alloc_dm">(context.alloc_dm);
  refuses<"ibv_create_flow_action_esp">(context.create_flow_action_esp);
  refuses<"ibv_modify_qp_rate_limit">(context.modify_qp_rate_limit);
  refuses<"ibv_alloc_parent_domain">(context.alloc_parent_domain);
  refuses<"ibv_alloc_td">(context.alloc_td);
  refuses<"ibv_modify_cq">(context.modify_cq);
  refuses<"ibv_create_rwq_ind_table">(context.create_rwq_ind_table);
  refuses<"ibv_create_wq">(context.create_wq);
  refuses<"ibv_query_rt_values_ex">(context.query_rt_values);
  refuses<"ibv_create_flow">(context.ibv_create_flow);
  refuses<"ibv_open_qp">(context.open_qp);
  refuses<"ibv_get_srq_num">(context.get_srq_num);
  refuses<"ibv_create_srq_ex for XRC or tag matching">(context.create_srq_ex);
  refuses<"ibv_open_xrcd">(context.open_xrcd);
  context.post_srq_ops = [](ibv_srq*, ibv_ops_wr* list, ibv_ops_wr** bad) {
    *bad = list;
    return unsupported("ibv_post_srq_ops");
  };
}

extern "C" {

ibv_context* ibv_import_device(int) { return no_object(__func__); }
ibv_pd* ibv_import_pd(ibv_context*, uint32_t) { return no_object(__func__); }
ibv_mr* ibv_import_mr(ibv_pd*, uint32_t) { return no_object(__func__); }
ibv_dm* ibv_import_dm(ibv_context*, uint32_t) { return no_object(__func__); }
void ibv_unimport_pd(ibv_pd*) { unsupported(__func__); }
void ibv_unimport_mr(ibv_mr*) { unsupported(__func__); }
void ibv_unimport_dm(ibv_dm*) { unsupported(__func__); }
ibv_mr* ibv_reg_dmabuf_mr(ibv_pd*, uint64_t, size_t, uint64_t, int, int) { return no_object(__func__); }
int ibv_query_ece(ibv_qp*, ibv_ece*) { return unsupported(__func__); }
int ibv_set_ece(ibv_qp*, ibv_ece*) { return unsupported(__func__); }
int ibv_resolve_eth_l2_from_gid(ibv_context*, ibv_ah_attr*, uint8_t[ETHERNET_LL_SIZE], uint16_t*) {
  return -unsupported(__func__);
}

int rdma_set_local_ece(rdma_cm_id*, ibv_ece*) { return minus_one(__func__); }
int rdma_get_remote_ece(rdma_cm_id*, ibv_ece*) { return minus_one(__func__); }
int rdma_reject_ece(rdma_cm_id*, const void*, uint8_t) { return minus_one(__func__); }

int rsocket(int, int, int) { return minus_one(__func__); }
int rbind(int, const sockaddr*, socklen_t) { return minus_one(__func__); }
int rlisten(int, int) { return minus_one(__func__); }
int raccept(int, sockaddr*, socklen_t*) { return minus_one(__func__); }
int rconnect(int, const sockaddr*, socklen_t) { return minus_one(__func__); }
int rshutdown(int, int) { return minus_one(__func__); }
int rclose(int) { return minus_one(__func__); }
ssize_t rrecv(int, void*, size_t, int) { return minus_one(__func__); }
ssize_t rrecvfrom(int, void*, size_t, int, sockaddr*, socklen_t*) { return minus_one(__func__); }
ssize_t rrecvmsg(int, msghdr*, int) { return minus_one(__func__); }
ssize_t rsend(int, const void*, size_t, int) { return minus_one(__func__); }
ssize_t rsendto(int, const void*, size_t, int, const sockaddr*, socklen_t) { return minus_one(__func__); }
ssize_t rsendmsg(int, const msghdr*, int) { return minus_one(__func__); }
ssize_t rread(int, void*, size_t) { return minus_one(__func__); }
ssize_t rreadv(int, const iovec*, int) { return minus_one(__func__); }
ssize_t rwrite(int, const void*, size_t) { return minus_one(__func__); }
ssize_t rwritev(int, const iovec*, int) { return minus_one(__func__); }
int rgetpeername(int, sockaddr*, socklen_t*) { return minus_one(__func__); }
int rgetsockname(int, sockaddr*, socklen_t*) { return minus_one(__func__); }
int rsetsockopt(int, int, int, const void*, socklen_t) { return minus_one(__func__); }
int rgetsockopt(int, int, int, void*, socklen_t*) { return minus_one(__func__); }
int rfcntl(int, int, ...) { return minus_one(__func__); }
off_t riomap(int, void*, size_t, int, int, off_t) { return minus_one(__func__); }
int riounmap(int, void*, size_t) { return minus_one(__func__); }
size_t riowrite(int, const void*, size_t, off_t, int) { return static_cast<size_t>(minus_one(__func__)); }

// These two also take ordinary descriptors, and there are no others.
int rpoll(pollfd* watched, nfds_t count, int timeout) { return poll(watched, count, timeout); }
int rselect(int count, fd_set* readable, fd_set* writable, fd_set* broken, timeval* timeout) {
  return select(count, readable, writable, broken, timeout);
}

}  // extern "C"
}  // namespace yonder::dropin
