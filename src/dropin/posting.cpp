// ibv_post_send, ibv_post_recv and ibv_post_srq_recv.
#include <netinet/in.h>

#include "dropin/objects.hpp"
#include "rdma/soft_extras.hpp"

namespace yonder::dropin {
namespace {

constexpr std::size_t batch_size = 32;
/// In place of an errno: the request is posted by itself, under the runtime's lock.
constexpr int goes_alone = EINPROGRESS;

/// Room for a batch, which costs nothing until it is used.
template <class T>
union Batch {
  Batch() noexcept {}  // NOLINT(modernize-use-equals-default): a defaulted one would be deleted
  T items[batch_size];
};

template <class Work>
std::span<const rdma::Piece> pieces_of(const Work& work) noexcept {
  static_assert(sizeof(ibv_sge) == sizeof(rdma::Piece) && offsetof(ibv_sge, lkey) == offsetof(rdma::Piece, key) &&
                offsetof(ibv_sge, length) == offsetof(rdma::Piece, length));
  return {reinterpret_cast<const rdma::Piece*>(work.sg_list), static_cast<std::size_t>(work.num_sge)};
}

/// `convert` fills in a request, given its place in the batch, and returns an errno.
template <class Request, class Work, class Convert, class Post>
int post_list(Work* work, Work** bad, Convert convert, Post post) noexcept {
  const Uncancellable uncancellable;
  Batch<Request> batch;
  while (work != nullptr) {
    Work* const first = work;
    std::size_t count = 0;
    int error = 0;
    for (; work != nullptr && count < batch_size; work = work->next, ++count) {
      error = work->num_sge < 0 ? EINVAL : convert(*work, *new (&batch.items[count]) Request, count);
      if (error != 0) break;
    }
    const rdma::Posted posted = post(std::span<const Request>(batch.items, count));
    if (posted.error != Errc::ok) [[unlikely]] {
      error = posted.error == Errc::queue_full ? ENOMEM : EINVAL;
      for (work = first, count = 0; count < posted.count; ++count) work = work->next;
    }
    if (error != 0) [[unlikely]] {
      if (bad != nullptr) *bad = work;
      return errno = error;
    }
  }
  return 0;
}

int set_operation(const ibv_send_wr& work, rdma::SendRequest& request) noexcept {
  using rdma::Opcode;
  switch (work.opcode) {
    case IBV_WR_SEND_WITH_IMM: request.immediate = ntohl(work.imm_data); [[fallthrough]];
    case IBV_WR_SEND: request.inlined = (work.send_flags & IBV_SEND_INLINE) != 0; return 0;
    case IBV_WR_RDMA_WRITE_WITH_IMM: request.immediate = ntohl(work.imm_data); [[fallthrough]];
    case IBV_WR_RDMA_WRITE: request.inlined = (work.send_flags & IBV_SEND_INLINE) != 0; [[fallthrough]];
    case IBV_WR_RDMA_READ:
      request.opcode = work.opcode == IBV_WR_RDMA_READ ? Opcode::read : Opcode::write;
      request.remote_key = work.wr.rdma.rkey;
      request.remote_address = work.wr.rdma.remote_addr;
      return 0;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD: {
      const bool adds = work.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
      request.opcode = adds ? Opcode::fetch_add : Opcode::compare_swap;
      request.remote_key = work.wr.atomic.rkey;
      request.remote_address = work.wr.atomic.remote_addr;
      request.operand = adds ? work.wr.atomic.compare_add : work.wr.atomic.swap;
      request.compare = adds ? 0 : work.wr.atomic.compare_add;
      return 0;
    }
    case IBV_WR_SEND_WITH_INV:
      request.inlined = (work.send_flags & IBV_SEND_INLINE) != 0;
      rdma::invalidate_with(request, work.invalidate_rkey);
      return 0;
    case IBV_WR_BIND_MW:
    case IBV_WR_LOCAL_INV:
    case IBV_WR_ATOMIC_WRITE: return goes_alone;
    default: return unsupported("a work request for TSO, a flush or a driver");
  }
}

[[gnu::cold]] int post_alone(Pair& pair, const ibv_send_wr& work) noexcept {
  return or_errno([&] {
    require(pair.qp_base.qp_type != IBV_QPT_UD, "a datagram queue pair only sends");
    if (work.opcode == IBV_WR_BIND_MW) return post_bind(pair, work);
    if (work.opcode == IBV_WR_LOCAL_INV) return post_invalidate(pair, work);
    // The device stores an aligned word in one piece anyway.
    require(work.num_sge == 1 && work.sg_list->length == 8 && work.wr.rdma.remote_addr % 8 == 0,
            "an atomic write has 8 bytes, at a multiple of 8");
    post_as(pair, work, IBV_WC_ATOMIC_WRITE,
            {.opcode = rdma::Opcode::write,
             .inlined = (work.send_flags & IBV_SEND_INLINE) != 0,
             .remote_key = work.wr.rdma.rkey,
             .remote_address = work.wr.rdma.remote_addr,
             .local = pieces_of(work)});
  });
}

void set_flags(const Pair& pair, const ibv_send_wr& work, rdma::SendRequest& request) noexcept {
  request.id = work.wr_id;
  request.signalled = pair.signals_all || (work.send_flags & IBV_SEND_SIGNALED) != 0;
  request.fenced = (work.send_flags & IBV_SEND_FENCE) != 0;
  request.solicited = (work.send_flags & IBV_SEND_SOLICITED) != 0;
  request.unconfirmed = pair.acts_as_iwarp.load(std::memory_order_relaxed);
}

[[gnu::cold]] void count_bytes(Pair& pair, std::span<const rdma::SendRequest> posted) noexcept {
  for (const rdma::SendRequest& request : posted) {
    for (const rdma::Piece& piece : request.local) pair.bytes_posted += piece.length;
  }
}

int post_sends(ibv_qp* theirs, ibv_send_wr* list, ibv_send_wr** bad) noexcept {
  Pair& pair = ours(theirs);
  Batch<rdma::Destination> destinations;
  const auto convert = [&](const ibv_send_wr& work, rdma::SendRequest& request, std::size_t place) {
    set_flags(pair, work, request);
    request.local = pieces_of(work);
    const int error = set_operation(work, request);
    if (error != 0 || theirs->qp_type != IBV_QPT_UD) return error;
    const auto& to = work.wr.ud;
    if (request.opcode != rdma::Opcode::send || work.opcode == IBV_WR_SEND_WITH_INV || to.ah == nullptr)
      return EINVAL;
    request.destination = new (&destinations.items[place])
        rdma::Destination(ours(to.ah).address.destination(to.remote_qpn, to.remote_qkey));
    return 0;
  };
  const auto post = [&](std::span<const rdma::SendRequest> batch) {
    const rdma::Posted posted = pair.pair.post_send(batch);
    if (pair.counts_bytes) [[unlikely]]
      count_bytes(pair, batch.first(posted.count));
    return posted;
  };
  for (;; list = list->next) {
    int error = post_list<rdma::SendRequest>(list, &list, convert, post);
    if (error == 0) [[likely]]
      return 0;
    if (error == goes_alone && (error = post_alone(pair, *list)) == 0) continue;
    if (bad != nullptr) *bad = list;
    return error;
  }
}

template <class Queue>
int post_receives(Queue& queue, ibv_recv_wr* list, ibv_recv_wr** bad) noexcept {
  const auto convert = [](const ibv_recv_wr& work, rdma::ReceiveRequest& request, std::size_t /*place*/) {
    request = {work.wr_id, pieces_of(work)};
    return 0;
  };
  return post_list<rdma::ReceiveRequest>(list, bad, convert, [&](auto batch) { return queue.post_receive(batch); });
}

}  // namespace

void post_as(Pair& pair, const ibv_send_wr& work, ibv_wc_opcode opcode, rdma::SendRequest request) {
  // No pointer, and no count of the program's, comes near these ids.
  static std::uint64_t last_id = 0xd3a9'5c1e'6b00'0000;
  Completions& queue = ours(pair.qp_base.send_cq);
  set_flags(pair, work, request);
  // One that is not signalled completes only if it fails, and then its opcode means nothing.
  if (request.signalled) {
    queue.renamed[request.id = ++last_id] = {work.wr_id, opcode};
    queue.has_renamed.store(true, std::memory_order_relaxed);
  }
  const Errc error = pair.pair.post_send({&request, 1}).error;
  if (error == Errc::ok) return;
  queue.renamed.erase(request.id);
  fail(error == Errc::queue_full ? ENOMEM : EINVAL, pair.pair.explain(request, error).what());
}

void install_posting_calls(Context& context) noexcept {
  ibv_context_ops& calls = context.context.ops;
  calls.post_send = post_sends;
  calls.post_recv = [](ibv_qp* pair, ibv_recv_wr* list, ibv_recv_wr** bad) {
    return post_receives(ours(pair).pair, list, bad);
  };
  calls.post_srq_recv = [](ibv_srq* queue, ibv_recv_wr* list, ibv_recv_wr** bad) {
    return post_receives(ours(queue).queue, list, bad);
  };
}

}  // namespace yonder::dropin
