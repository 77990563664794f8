// Calls that are refused, and requests that fail.
#include <sys/mman.h>

#include <array>
#include <functional>
#include <utility>

#include "rig.hpp"

namespace plain {
namespace {

void refuse_calls(Port& port) {
  End end(port);
  char* memory = end.memory.data();
  say("remote write without local write", outcome(ibv_reg_mr(port.domain, memory, 8, IBV_ACCESS_REMOTE_WRITE)));
  void* page = mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  say("read-only memory for writing", outcome(ibv_reg_mr(port.domain, page, 4096, IBV_ACCESS_LOCAL_WRITE)));
  MUST(ibv_dereg_mr(MUST(ibv_reg_mr(port.domain, page, 4096, IBV_ACCESS_REMOTE_READ))));
  munmap(page, 4096);
  say("unmapped memory", outcome(ibv_reg_mr(port.domain, reinterpret_cast<void*>(4096), 4096, 0)));
  say("an empty completion queue", outcome(ibv_create_cq(port.context, 0, nullptr, nullptr, 0)));
  ibv_qp_init_attr huge{nullptr, end.sends, end.sends, nullptr, {1 << 30, 1, 1, 1, 0}, IBV_QPT_RC};
  say("too deep a queue pair", outcome(ibv_create_qp(port.domain, &huge)));
  ibv_port_attr ignored{};
  say("port 2", errno_name(ibv_query_port(port.context, 2, &ignored)));
  say("a domain in use", errno_name(ibv_dealloc_pd(port.domain)));
  say("a completion queue in use", errno_name(ibv_destroy_cq(end.sends)));

  ibv_qp_attr to{.qp_state = IBV_QPS_RTS, .port_num = 1};
  say("from RESET to RTS", errno_name(ibv_modify_qp(end.pair, &to, IBV_QP_STATE)));
  to.qp_state = IBV_QPS_INIT;
  const int needed = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  say("a missing attribute", errno_name(ibv_modify_qp(end.pair, &to, needed & ~IBV_QP_PORT)));
  say("still", end.state());
}

void refuse_posts(Port& port) {
  Couple both(port, {.depth = 4});
  End& near = both.near;
  say("too many pieces", errno_name(near.post({.opcode = IBV_WR_SEND}, std::vector(33, near.piece(0, 1)))));
  say("too much inlined",
      errno_name(near.post({.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE}, {near.piece(0, 5000)})));

  ibv_sge piece = near.piece(0, 1);
  std::array<ibv_recv_wr, 40> list{};
  for (std::size_t i = 0; i < list.size(); ++i)
    list[i] = {i, i + 1 < list.size() ? &list[i + 1] : nullptr, &piece, 1};
  ibv_recv_wr* bad = nullptr;
  const int full = ibv_post_recv(near.pair, list.data(), &bad);
  say("a full queue", errno_name(full), "after at least its depth", bad >= &list[4]);
}

/// The request that `spoil` posts fails, and the one behind it is flushed.
void fail_request(Port& port, const std::string& what, const std::function<int(End&, End&)>& spoil,
                  const Shape& shape = {}) {
  Couple both(port, shape, shape);
  auto& [near, far] = both;
  MUST(spoil(near, far));
  const std::string first = next(near.sends);
  MUST(near.post({.wr_id = 2, .opcode = IBV_WR_RDMA_WRITE}, {near.piece(0, 8)}, &far));
  const std::string second = next(near.sends);
  say(what, first, second, near.state());
}

void fail_requests(Port& port) {
  const ibv_send_wr write{.wr_id = 1, .opcode = IBV_WR_RDMA_WRITE};
  const ibv_send_wr send{.wr_id = 1, .opcode = IBV_WR_SEND};
  fail_request(port, "a wrong remote key", [&](End& near, End& far) {
    ibv_send_wr work = write;
    work.wr.rdma = {far.at(0), far.region->rkey ^ 0x55};
    return near.post(work, {near.piece(0, 8)});
  });
  fail_request(port, "past the end",
               [&](End& near, End& far) { return near.post(write, {near.piece(0, 8)}, &far, memory_size - 4); });
  fail_request(port, "no right to read", [&](End& near, End& far) {
    MUST(ibv_dereg_mr(far.region));
    far.region = MUST(ibv_reg_mr(port.domain, far.memory.data(), memory_size, IBV_ACCESS_LOCAL_WRITE));
    return near.post({.wr_id = 1, .opcode = IBV_WR_RDMA_READ}, {near.piece(0, 8)}, &far);
  });
  fail_request(port, "no receive", [&](End& near, End&) { return near.post(send, {near.piece(0, 8)}); },
               {.rnr_retry = 0});
  fail_request(port, "the peer is gone", [&](End& near, End& far) {
    MUST(ibv_destroy_qp(std::exchange(far.pair, nullptr)));
    return near.post(send, {near.piece(0, 8)});
  });
}

void flush_and_start_again(Port& port) {
  Couple both(port);
  auto& [near, far] = both;
  for (const std::uint64_t id : {1, 2}) near.receive(id, {near.piece(0, 8)});
  near.move_to(IBV_QPS_ERR);
  for (int i = 0; i < 2; ++i) say("moved to ERR", next(near.receives));
  for (End* end : {&near, &far}) end->move_to(IBV_QPS_RESET);
  near.start(far.pair->qp_num);
  far.start(near.pair->qp_num);
  far.receive(3, {far.piece(0, 8)});
  MUST(near.post({.wr_id = 4, .opcode = IBV_WR_SEND}, {near.piece(0, 8)}));
  say("after a reset", next(near.sends), next(far.receives));
}

}  // namespace

void failures(Port& port) {
  refuse_calls(port);
  refuse_posts(port);
  fail_requests(port);
  flush_and_start_again(port);
}

}  // namespace plain
