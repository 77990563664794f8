#include <rdma/rsocket.h>

#include <array>

#include "rig.hpp"

namespace plain {
namespace {

std::string next_async_event(Port& port) {
  ibv_async_event event{};
  MUST(ibv_get_async_event(port.context, &event));
  ibv_ack_async_event(&event);
  return ibv_event_type_str(event.event_type);
}

void refuse_the_unsupported(Port& port) {
  End end(port, {.extended = true});
  for (int i = 0; i < 2; ++i) say("an imported domain", outcome(ibv_import_pd(port.context, 0)));
  say("a null region", outcome(ibv_alloc_null_mr(port.domain)));
  ibv_qp_init_attr raw{nullptr, end.sends, end.sends, nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RAW_PACKET};
  say("a raw queue pair", outcome(ibv_create_qp(port.domain, &raw)));
  say("a send with TSO", errno_name(end.post({.opcode = IBV_WR_TSO}, {})));
  ibv_qp_ex* pair = ibv_qp_to_qp_ex(end.pair);
  ibv_wr_start(pair);
  ibv_wr_send_tso(pair, nullptr, 0, 0);
  say("a drafted one", errno_name(ibv_wr_complete(pair)));
  say("an rsocket", outcome(rsocket(AF_INET, SOCK_STREAM, 0)));
  say("a send before RTS", errno_name(end.post({.opcode = IBV_WR_SEND}, {})));
}

void fail_at_the_target(Port& port) {
  {
    Couple both(port);
    both.far.receive(1, {both.far.piece(0, 4)});
    MUST(both.near.post({.wr_id = 2, .opcode = IBV_WR_SEND}, {both.near.piece(0, 8)}));
    say("too long a message", next(both.near.sends), next(both.far.receives));
  }
  {
    Couple both(port);
    MUST(both.near.post({.wr_id = 1, .opcode = IBV_WR_RDMA_WRITE}, {both.near.piece(0, 8)}, &both.far,
                        memory_size - 4));
    say("a refused write", next(both.near.sends), next_async_event(port));
  }
  {
    Couple both(port);
    both.far.receive(1, {{both.far.at(0), 8, both.far.region->lkey ^ 0x55}});
    MUST(both.near.post({.wr_id = 2, .opcode = IBV_WR_SEND}, {both.near.piece(0, 8)}));
    say("a receive with a wrong key", next(both.near.sends), next(both.far.receives));
  }
  End end(port, {.depth = 1});
  ibv_qp_init_attr deeper{nullptr, end.sends, end.sends, nullptr, {4, 4, 1, 1, 0}, IBV_QPT_RC};
  MUST(ibv_destroy_qp(end.pair));
  end.pair = MUST(ibv_create_qp(port.domain, &deeper));
  end.to_init();
  for (const std::uint64_t id : {1, 2}) end.receive(id, {});
  end.move_to(IBV_QPS_ERR);
  say("an overrun", next_async_event(port));
}

/// rxe reports this one as flushed.
void use_a_wrong_local_key(Port& port) {
  Couple both(port);
  End& near = both.near;
  MUST(
      near.post({.wr_id = 1, .opcode = IBV_WR_RDMA_WRITE}, {{near.at(0), 8, near.region->lkey ^ 0x55}}, &both.far));
  say("a wrong local key", next(near.sends));
}

void register_again(Port& port) {
  Couple both(port);
  auto& [near, far] = both;
  MUST(ibv_rereg_mr(far.region, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, &far.memory[64], 64, 0));
  for (const std::size_t offset : {64, 0}) {
    MUST(near.post({.wr_id = offset, .opcode = IBV_WR_RDMA_READ}, {near.piece(0, 8)}, &far, offset));
    say("a region that has moved", next(near.sends));
  }
}

void join_a_group(Port& port) {
  Couple both(port, {IBV_QPT_UD}, {IBV_QPT_UD});
  auto& [near, far] = both;
  ibv_ah_attr route = port.route();
  route.grh.dgid = {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 239, 1, 2, 3}};
  ibv_ah* group = MUST(ibv_create_ah(port.domain, &route));
  for (End* end : {&near, &far}) {
    MUST(ibv_attach_mcast(end->pair, &route.grh.dgid, 0));
    end->receive(1, {end->piece(0, 100)});
  }
  MUST(near.post({.wr_id = 2, .opcode = IBV_WR_SEND, .wr = {.ud = {group, 0xffffff, queue_key}}},
                 {near.put(200, "all")}));
  const ibv_wc received = await_completion(far.receives);
  say("multicast", next(near.sends), next(near.receives), describe(received));
  say("the packet's type", received.sl & 7);
  say("destroying a member", errno_name(ibv_destroy_qp(far.pair)));
  for (End* end : {&near, &far}) MUST(ibv_detach_mcast(end->pair, &route.grh.dgid, 0));
  MUST(ibv_destroy_ah(group));
}

void talk_to_itself(Port& port) {
  End end(port);
  end.start(end.pair->qp_num);
  MUST(end.post({.wr_id = 1, .opcode = IBV_WR_RDMA_WRITE}, {end.put(0, "itself")}, &end, 100));
  const std::string written = next(end.sends);
  say("connected to itself", written, end.text(100, 6));
}

}  // namespace

void soft_only(Port& port) {
  refuse_the_unsupported(port);
  fail_at_the_target(port);
  use_a_wrong_local_key(port);
  register_again(port);
  join_a_group(port);
  talk_to_itself(port);
}

}  // namespace plain
