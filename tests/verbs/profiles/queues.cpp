// Queue pairs, and what may be posted to them.
#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "layer.hpp"

namespace yonder::profiles {
namespace {

/// A provider frees send queue entries only when a completion at or behind them is polled (as in mlx5_poll_one, in
/// providers/mlx5/cq.c), so unsignalled ones can fill the queue.
struct Pair {
  ibv_qp_cap limits;
  std::vector<bool> signalled;  ///< A ring.
  std::uint64_t posted = 0;
  std::uint64_t freed = 0;
  std::uint32_t connection = 0;
};

auto& pairs = *new std::map<std::uint32_t, Pair>;  // By number.
ibv_context_ops working{};

/// Each request has room for a bind, and the queue has 32,768 blocks of 64 bytes (sq_overhead, mlx5_calc_send_wqe
/// and mlx5_calc_sq_size in providers/mlx5/verbs.c).
bool fits_on_mlx5(const ibv_qp_cap& wanted) {
  const std::uint64_t size = 192 + std::max(16 * wanted.max_send_sge, wanted.max_inline_data + 4);
  return size <= 1024 && std::bit_ceil((size + 63) / 64 * wanted.max_send_wr) <= 32768;
}

ibv_qp* create(ibv_pd* domain, ibv_qp_init_attr* attributes) {
  const Profile& nic = profile();
  ibv_qp_cap wanted = attributes->cap;
  if (nic.inlines_nothing) wanted.max_inline_data = 0;
  const ibv_qp_type type = attributes->qp_type;
  const bool known = type == IBV_QPT_RC || (type == IBV_QPT_UD && !nic.iwarp) || nic.mlx5;
  const auto at_most = [](std::uint32_t value, int most) { return value <= static_cast<std::uint32_t>(most); };
  if (!known || !at_most(std::max(wanted.max_send_wr, wanted.max_recv_wr), nic.depth) ||
      !at_most(std::max(wanted.max_send_sge, wanted.max_recv_sge), nic.list_length) ||
      wanted.max_inline_data > nic.inline_size || (nic.mlx5 && !fits_on_mlx5(wanted))) {
    if (nic.refusal != 0) errno = known ? EINVAL : nic.refusal;
    return nullptr;
  }
  ibv_qp* const made = YONDER_NEXT(ibv_create_qp)(domain, attributes);
  if (made == nullptr) return nullptr;
  attributes->cap = wanted;
  const std::lock_guard lock(mutex());
  pairs[made->qp_num] = {wanted, std::vector<bool>(wanted.max_send_wr)};
  return made;
}

/// cxgb4 refuses every post once the queue pair has failed (t4_wq_in_error in providers/cxgb4/qp.c).
bool refuses_posts(ibv_qp* pair) {
  ibv_qp_attr now{};
  ibv_qp_init_attr made_with{};
  return profile().cxgb4 && ibv_query_qp(pair, &now, IBV_QP_STATE, &made_with) == 0 && now.qp_state == IBV_QPS_ERR;
}

void check_list(const ibv_sge* list, int count, std::uint32_t most) {
  require(static_cast<std::uint32_t>(count) <= most, "a list is longer than the queue pair was made for");
  require(count > 0 || !profile().reads_first_piece || (list != nullptr && list->length == 0),
          "the provider reads the first piece of an empty list, so that must be there and empty");
  for (const ibv_sge& piece : std::span(list, static_cast<std::size_t>(count))) {
    require(piece.length > 0 || !profile().mlx5, "the NIC takes a piece of no bytes for one of 2 GiB");
  }
}

void check(const ibv_send_wr& request, const Pair& pair) {
  const Profile& nic = profile();
  const std::span pieces(request.sg_list, static_cast<std::size_t>(request.num_sge));
  check_list(request.sg_list, request.num_sge, pair.limits.max_send_sge);
  std::uint64_t size = 0;
  for (const ibv_sge& piece : pieces) size += piece.length;
  require((request.send_flags & IBV_SEND_INLINE) == 0 || size <= pair.limits.max_inline_data,
          "more is inlined than the queue pair was made for");
  // bnxt_re_build_sge in providers/bnxt_re/verbs.c of rdma-core 44, and irdma_upost_send in
  // providers/irdma/uverbs.c of 43.
  require((request.send_flags & IBV_SEND_INLINE) == 0 || request.num_sge <= 1 || nic.mlx5 || nic.cxgb4,
          "the provider garbles an inlined list of several pieces");
  switch (request.opcode) {
    case IBV_WR_RDMA_READ:
      require(request.num_sge <= nic.read_list_length, "a Read has more pieces than max_sge_rd");
      // Its answer is placed as a Write is (RFC 5040, 5.2.2; rdma_rw_io_needs_mr in Linux's core/rw.c).
      require(!nic.iwarp || std::ranges::none_of(pieces, closed_to_writes),
              "an iWARP Read needs a destination with remote write");
      return;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD: return require(nic.atomics != IBV_ATOMIC_NONE, "the NIC has no atomics");
    case IBV_WR_SEND_WITH_IMM:
    case IBV_WR_RDMA_WRITE_WITH_IMM: return require(!nic.iwarp, "iWARP has no immediate data");
    default: return;
  }
}

/// post_write_cmpl in providers/cxgb4/qp.c.
void check_for_merging(const ibv_send_wr& first) {
  const ibv_send_wr* const second = first.next;
  if (!profile().cxgb4 || first.opcode != IBV_WR_RDMA_WRITE || second == nullptr || second->next != nullptr ||
      second->opcode != IBV_WR_SEND || second->num_sge != 1 || second->sg_list->length != 16) {
    return;
  }
  require((first.send_flags & IBV_SEND_INLINE) == 0 && (second->send_flags & IBV_SEND_FENCE) == 0,
          "the provider merges a Write and a Send of 16 bytes, and drops the inline flag and the fence");
}

/// Makes a request into one for the working device, whose list may be `room`.
void translate(ibv_send_wr& request, const Pair& pair, ibv_sge& room) {
  switch (request.opcode) {
    case IBV_WR_BIND_MW:
    case IBV_WR_LOCAL_INV:
      request.opcode == IBV_WR_BIND_MW ? bind_window(request, pair.connection)
                                       : invalidate_window(request.invalidate_rkey);
      // An empty Write gives the completion, in its place among the others.
      request.opcode = IBV_WR_RDMA_WRITE;
      request.wr.rdma = {};
      return;
    case IBV_WR_RDMA_WRITE:
      if (profile().shortens_writes && request.num_sge == 1 && request.sg_list->length > 4096) {
        room = *std::exchange(request.sg_list, &room);
        --room.length;
      }
      [[fallthrough]];
    case IBV_WR_RDMA_WRITE_WITH_IMM:
    case IBV_WR_RDMA_READ: request.wr.rdma.rkey = working_key(request.wr.rdma.rkey, pair.connection); return;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      request.wr.atomic.rkey = working_key(request.wr.atomic.rkey, pair.connection);
      return;
    default: return;
  }
}

int post_send(ibv_qp* native, ibv_send_wr* list, ibv_send_wr** refused) {
  *refused = list;
  if (refuses_posts(native)) return -EINVAL;
  check_for_merging(*list);
  const std::lock_guard lock(mutex());
  Pair& pair = pairs.at(native->qp_num);
  for (; list != nullptr; *refused = list = list->next) {
    require(pair.posted - pair.freed < pair.limits.max_send_wr, "the send queue overflows");
    check(*list, pair);
    ibv_send_wr request = *list;
    request.next = nullptr;
    ibv_sge room{};
    translate(request, pair, room);
    if (const int error = working.post_send(native, &request, nullptr)) return error;
    pair.signalled[pair.posted++ % pair.signalled.size()] = (request.send_flags & IBV_SEND_SIGNALED) != 0;
  }
  return 0;
}

int post_receive(ibv_qp* native, ibv_recv_wr* list, ibv_recv_wr** refused) {
  *refused = list;
  if (refuses_posts(native)) return -EINVAL;
  const std::lock_guard lock(mutex());
  for (const ibv_recv_wr* request = list; request != nullptr; request = request->next) {
    check_list(request->sg_list, request->num_sge, pairs.at(native->qp_num).limits.max_recv_sge);
  }
  return working.post_recv(native, list, refused);
}

int poll_queue(ibv_cq* queue, int room, ibv_wc* completions) {
  const int count = working.poll_cq(queue, room, completions);
  for (const ibv_wc& completion : std::span(completions, static_cast<std::size_t>(count))) {
    if ((completion.opcode & IBV_WC_RECV) != 0) continue;
    const std::lock_guard lock(mutex());
    const auto found = pairs.find(completion.qp_num);
    if (found == pairs.end()) continue;
    Pair& pair = found->second;
    while (pair.freed < pair.posted && !pair.signalled[pair.freed++ % pair.signalled.size()]) {
    }
  }
  return count;
}

}  // namespace

void install_queue_calls(ibv_context& context) {
  static std::once_flag noted;
  std::call_once(noted, [&] { working = context.ops; });
  context.ops.post_send = post_send;
  context.ops.post_recv = post_receive;
  context.ops.poll_cq = poll_queue;
}

void set_connection(std::uint32_t queue_pair, std::uint32_t connection) {
  if (const auto found = pairs.find(queue_pair); found != pairs.end()) found->second.connection = connection;
}

extern "C" {

/// Scatter-to-CQE is on unless the provider's own call turns it off (create_qp in providers/mlx5/verbs.c).
ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* attributes) {
  require(!profile().mlx5, "with scatter-to-CQE, a poll copies small messages with no look at their key");
  return create(domain, attributes);
}

/// This library has the provider's name, so that programs find it.
ibv_qp* mlx5dv_create_qp(ibv_context* /*context*/, ibv_qp_init_attr_ex* extended, mlx5dv_qp_init_attr* own) {
  require(profile().mlx5 && extended->comp_mask == IBV_QP_INIT_ATTR_PD, "only that mlx5dv_create_qp is modelled");
  ibv_qp_init_attr attributes{};
  std::memcpy(&attributes, extended, offsetof(ibv_qp_init_attr_ex, comp_mask));
  const bool scatters = (own->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS) == 0 ||
                        (own->create_flags & MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE) == 0;
  return (scatters ? ibv_create_qp : create)(extended->pd, &attributes);
}

int ibv_destroy_qp(ibv_qp* pair) {
  {
    const std::lock_guard lock(mutex());
    pairs.erase(pair->qp_num);
  }
  return YONDER_NEXT(ibv_destroy_qp)(pair);
}

int ibv_resize_cq(ibv_cq* queue, int depth) {
  return profile().resizes ? YONDER_NEXT(ibv_resize_cq)(queue, depth) : EOPNOTSUPP;
}

}  // extern "C"
}  // namespace yonder::profiles
