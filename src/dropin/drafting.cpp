// The ibv_wr calls. They write a list of ordinary work requests, which ibv_wr_complete posts.
#include "dropin/objects.hpp"

namespace yonder::dropin {
namespace {

/// After a mistake, the calls go on with the spare request at the end, and nothing is posted.
ibv_send_wr& latest(Draft& draft) noexcept {
  if (draft.count == 0 && draft.error == 0) draft.error = EINVAL;
  return draft.error != 0 ? draft.requests.back() : draft.requests[draft.count - 1];
}

ibv_send_wr& begin_request(ibv_qp_ex* theirs, ibv_wr_opcode opcode) noexcept {
  Draft& draft = *ours(theirs).draft;
  if (++draft.count == draft.requests.size() && draft.error == 0) draft.error = ENOMEM;
  ibv_send_wr& work = latest(draft) = {};
  work.wr_id = theirs->wr_id;
  work.send_flags = theirs->wr_flags & ~unsigned{IBV_SEND_INLINE};
  work.opcode = opcode;
  return work;
}

ibv_send_wr& begin_access(ibv_qp_ex* pair, ibv_wr_opcode opcode, std::uint32_t key,
                          std::uint64_t address) noexcept {
  ibv_send_wr& work = begin_request(pair, opcode);
  work.wr.rdma = {address, key};
  return work;
}

void set_pieces(ibv_qp_ex* theirs, std::size_t count, const ibv_sge* pieces) noexcept {
  Pair& pair = ours(theirs);
  Draft& draft = *pair.draft;
  ibv_send_wr& work = latest(draft);
  if (draft.error == 0 && count > pair.limits.max_send_sge) draft.error = EINVAL;
  if (draft.error != 0) return;
  work.sg_list = &draft.pieces[(draft.count - 1) * pair.limits.max_send_sge];
  work.num_sge = static_cast<int>(count);
  std::copy_n(pieces, count, work.sg_list);
}

/// The caller may use its buffers again as soon as this returns.
void set_inlined(ibv_qp_ex* theirs, std::size_t count, const ibv_data_buf* buffers) noexcept {
  Pair& pair = ours(theirs);
  Draft& draft = *pair.draft;
  latest(draft).send_flags |= IBV_SEND_INLINE;
  if (draft.error != 0) return;
  std::byte* room = &draft.bytes[(draft.count - 1) * pair.limits.max_inline_data];
  ibv_sge piece{address_of(room), 0, 0};
  for (const ibv_data_buf& buffer : std::span(buffers, count)) {
    if (buffer.length > pair.limits.max_inline_data - piece.length) {
      draft.error = EINVAL;
      return;
    }
    copy_bytes(room + piece.length, static_cast<const std::byte*>(buffer.addr), buffer.length);
    piece.length += static_cast<std::uint32_t>(buffer.length);
  }
  set_pieces(theirs, 1, &piece);
}

void start_draft(ibv_qp_ex* pair) noexcept {
  Draft& draft = *ours(pair).draft;
  draft.mutex.lock();
  draft.count = 0;
  draft.error = 0;
}

int post_draft(ibv_qp_ex* pair) noexcept {
  Draft& draft = *ours(pair).draft;
  const std::lock_guard lock(draft.mutex, std::adopt_lock);
  if (draft.error != 0 || draft.count == 0) return draft.error;
  for (std::size_t i = 1; i < draft.count; ++i) draft.requests[i - 1].next = &draft.requests[i];
  return ibv_post_send(&pair->qp_base, draft.requests.data(), nullptr);
}

template <class... Arguments>
void spoils_draft(void (*&call)(ibv_qp_ex*, Arguments...)) noexcept {
  call = [](ibv_qp_ex* pair, Arguments...) {
    ours(pair).draft->error = unsupported("an ibv_wr call for TSO or XRC");
  };
}

}  // namespace

Draft::Draft(const ibv_qp_cap& limits)
    : requests(limits.max_send_wr + 1),
      pieces(std::size_t{limits.max_send_wr} * limits.max_send_sge),
      bytes(std::size_t{limits.max_send_wr} * limits.max_inline_data) {}

void install_drafting_calls(Pair& calls) noexcept {
  using Key = std::uint32_t;
  using Word = std::uint64_t;
  calls.wr_start = start_draft;
  calls.wr_complete = post_draft;
  calls.wr_abort = [](ibv_qp_ex* pair) { ours(pair).draft->mutex.unlock(); };

  calls.wr_send = [](ibv_qp_ex* pair) { begin_request(pair, IBV_WR_SEND); };
  calls.wr_send_imm = [](ibv_qp_ex* pair, __be32 data) {
    begin_request(pair, IBV_WR_SEND_WITH_IMM).imm_data = data;
  };
  calls.wr_rdma_read = [](ibv_qp_ex* pair, Key key, Word at) { begin_access(pair, IBV_WR_RDMA_READ, key, at); };
  calls.wr_rdma_write = [](ibv_qp_ex* pair, Key key, Word at) { begin_access(pair, IBV_WR_RDMA_WRITE, key, at); };
  calls.wr_rdma_write_imm = [](ibv_qp_ex* pair, Key key, Word at, __be32 data) {
    begin_access(pair, IBV_WR_RDMA_WRITE_WITH_IMM, key, at).imm_data = data;
  };
  calls.wr_atomic_cmp_swp = [](ibv_qp_ex* pair, Key key, Word at, Word compare, Word swap) {
    begin_request(pair, IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {at, compare, swap, key};
  };
  calls.wr_atomic_fetch_add = [](ibv_qp_ex* pair, Key key, Word at, Word addend) {
    begin_request(pair, IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {at, addend, 0, key};
  };
  calls.wr_atomic_write = [](ibv_qp_ex* pair, Key key, Word at, const void* word) {
    begin_access(pair, IBV_WR_ATOMIC_WRITE, key, at);
    const ibv_data_buf buffer{const_cast<void*>(word), sizeof(Word)};
    set_inlined(pair, 1, &buffer);
  };
  calls.wr_bind_mw = [](ibv_qp_ex* pair, ibv_mw* window, Key key, const ibv_mw_bind_info* wanted) {
    begin_request(pair, IBV_WR_BIND_MW).bind_mw = {window, key, *wanted};
  };
  calls.wr_local_inv = [](ibv_qp_ex* pair, Key key) {
    begin_request(pair, IBV_WR_LOCAL_INV).invalidate_rkey = key;
  };
  calls.wr_send_inv = [](ibv_qp_ex* pair, Key key) {
    begin_request(pair, IBV_WR_SEND_WITH_INV).invalidate_rkey = key;
  };

  calls.wr_set_ud_addr = [](ibv_qp_ex* pair, ibv_ah* address, std::uint32_t number, Key key) {
    latest(*ours(pair).draft).wr.ud = {address, number, key};
  };
  calls.wr_set_sge_list = set_pieces;
  calls.wr_set_sge = [](ibv_qp_ex* pair, Key key, Word at, std::uint32_t length) {
    const ibv_sge piece{at, length, key};
    set_pieces(pair, 1, &piece);
  };
  calls.wr_set_inline_data_list = set_inlined;
  calls.wr_set_inline_data = [](ibv_qp_ex* pair, void* start, std::size_t length) {
    const ibv_data_buf buffer{start, length};
    set_inlined(pair, 1, &buffer);
  };

  spoils_draft(calls.wr_send_tso);
  spoils_draft(calls.wr_set_xrc_srqn);
}

}  // namespace yonder::dropin
