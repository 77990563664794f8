// Everything that moves bytes, by both ways to post and to poll, and from several threads.
#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <thread>

#include "rig.hpp"

namespace plain {
namespace {

std::uint64_t word_at(const End& end, std::size_t offset) {
  std::uint64_t word = 0;
  std::memcpy(&word, &end.memory[offset], sizeof(word));
  return word;
}

void send_and_write(Port& port, ibv_qp_type type, const std::string& name) {
  Couple both(port, {type}, {type});
  auto& [near, far] = both;
  far.receive(1, {far.piece(0, 3), far.piece(100, 50)});
  MUST(near.post({.wr_id = 2, .opcode = IBV_WR_SEND}, {near.put(0, "ga"), near.put(10, "thered")}));
  say(name + " send", next(near.sends), next(far.receives));
  say(name + " scattered", far.text(0, 3), far.text(100, 5));

  far.receive(3, {far.piece(0, 50)});
  std::string unregistered = "inlined";
  MUST(near.post({.wr_id = 4, .opcode = IBV_WR_SEND_WITH_IMM, .send_flags = IBV_SEND_INLINE, .imm_data = htonl(77)},
                 {{reinterpret_cast<std::uintptr_t>(unregistered.data()), 7, 0}}));
  unregistered.assign(7, 'x');
  say(name + " inline and immediate", next(near.sends), next(far.receives));
  say(name + " inlined bytes", far.text(0, 7));

  far.receive(5, {});
  MUST(near.post({.wr_id = 6, .opcode = IBV_WR_RDMA_WRITE}, {near.put(0, "first")}, &far, 200));
  MUST(near.post({.wr_id = 7, .opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .imm_data = htonl(9)}, {near.put(8, "second")},
                 &far, 205));
  for (int i = 0; i < 2; ++i) say(name + " write", next(near.sends));
  say(name + " write with immediate", next(far.receives));
  say(name + " written", far.text(200, 11));
}

void read_and_change(Port& port) {
  Couple both(port);
  auto& [near, far] = both;
  std::iota(far.memory.begin(), far.memory.end(), 0);
  MUST(near.post({.wr_id = 1, .opcode = IBV_WR_RDMA_READ}, {near.piece(0, memory_size)}, &far));
  say("large read", next(near.sends));
  say("same bytes", near.memory == far.memory);

  far.put(0, std::string(8, '\0'));
  const auto change = [&](ibv_wr_opcode opcode, std::uint64_t first, std::uint64_t second) {
    MUST(near.post({.wr_id = 2, .opcode = opcode, .wr = {.atomic = {0, first, second}}}, {near.piece(0, 8)}, &far));
    const std::string done = next(near.sends);
    say("atomic", done, "found", word_at(near, 0), "left", word_at(far, 0));
  };
  change(IBV_WR_ATOMIC_FETCH_AND_ADD, 40, 0);
  change(IBV_WR_ATOMIC_CMP_AND_SWP, 41, 7);
  change(IBV_WR_ATOMIC_CMP_AND_SWP, 40, 7);

  ibv_mr* chosen =
      MUST(ibv_reg_mr_iova(port.domain, &far.memory[64], 64, 0x7000'0000 + far.at(64) % 4096, every_right));
  MUST(near.post(
      {.wr_id = 3, .opcode = IBV_WR_RDMA_WRITE, .wr = {.rdma = {0x7000'0002 + far.at(64) % 4096, chosen->rkey}}},
      {near.put(0, "chosen")}));
  say("write to a chosen address", next(near.sends));
  say("written", far.text(66, 6));
  MUST(ibv_dereg_mr(chosen));
}

void long_list_keeps_its_order(Port& port) {
  constexpr std::size_t count = 50;
  Couple both(port);
  auto& [near, far] = both;
  std::array<ibv_sge, count> pieces{};
  std::array<ibv_send_wr, count> list{};
  for (std::size_t i = 0; i < count; ++i) {
    far.receive(i, {far.piece(i, 1)});
    pieces[i] = near.put(i, std::string(1, static_cast<char>('A' + i)));
    list[i] = {i, i + 1 < count ? &list[i + 1] : nullptr, &pieces[i], 1, IBV_WR_SEND};
  }
  list.back().send_flags = IBV_SEND_SIGNALED;
  ibv_send_wr* bad = nullptr;
  MUST(ibv_post_send(near.pair, list.data(), &bad));
  say("only the last of a list is signalled", next(near.sends));
  bool ordered = true;
  for (std::size_t i = 0; i < count; ++i) ordered = await_completion(far.receives).wr_id == i && ordered;
  say("in order", ordered, far.text(0, count) == near.text(0, count));
}

void draft_requests(Port& port) {
  Couple both(port, {.extended = true}, {.extended = true});
  auto& [near, far] = both;
  ibv_qp_ex* pair = MUST(ibv_qp_to_qp_ex(near.pair));
  for (std::size_t id = 1; id <= 3; ++id) far.receive(id, {far.piece(id * 100, 100)});
  const auto with = [&](std::uint64_t id, unsigned flags = 0) {
    pair->wr_id = id;
    pair->wr_flags = IBV_SEND_SIGNALED | flags;
    return pair;
  };
  const std::uint32_t key = far.region->rkey;
  // rxe takes every piece of a list to be as long as the first.
  const std::array pieces{near.put(0, "equal-"), near.put(16, "pieces")};
  std::string bytes = "inlined";

  ibv_wr_start(pair);
  ibv_wr_send(with(9));
  ibv_wr_set_sge_list(pair, 1, pieces.data());
  ibv_wr_abort(pair);

  ibv_wr_start(pair);
  ibv_wr_send(with(10));
  ibv_wr_set_sge_list(pair, pieces.size(), pieces.data());
  ibv_wr_send_imm(with(11, IBV_SEND_INLINE), htonl(5));  // Only rxe needs the flag.
  ibv_wr_set_inline_data(pair, bytes.data(), bytes.size());
  bytes.assign(7, 'x');
  ibv_wr_rdma_write(with(12), key, far.at(400));
  ibv_wr_set_sge(pair, near.region->lkey, near.at(16), 6);
  ibv_wr_rdma_write_imm(with(13), key, far.at(406), htonl(6));
  ibv_wr_set_sge(pair, near.region->lkey, near.at(0), 3);
  ibv_wr_rdma_read(with(14), key, far.at(400));
  ibv_wr_set_sge(pair, near.region->lkey, near.at(32), 9);
  ibv_wr_atomic_fetch_add(with(15), key, far.at(512), 3);
  ibv_wr_set_sge(pair, near.region->lkey, near.at(48), 8);
  ibv_wr_atomic_cmp_swp(with(16), key, far.at(512), 3, 8);
  ibv_wr_set_sge(pair, near.region->lkey, near.at(56), 8);
  MUST(ibv_wr_complete(pair));
  for (int i = 0; i < 7; ++i) say("drafted", next(near.sends));
  say("their bytes", far.text(100, 12), far.text(200, 7), near.text(32, 9), word_at(near, 56), word_at(far, 512));

  ibv_cq_ex* queue = far.extended_receives;
  ibv_poll_cq_attr options{};
  MUST(ibv_start_poll(queue, &options));
  do {
    const ibv_wc read{queue->wr_id,
                      queue->status,
                      ibv_wc_read_opcode(queue),
                      0,
                      ibv_wc_read_byte_len(queue),
                      {ibv_wc_read_imm_data(queue)},
                      0,
                      0,
                      ibv_wc_read_wc_flags(queue)};
    say("extended poll", describe(read), ibv_wc_read_qp_num(queue) == far.pair->qp_num);
  } while (ibv_next_poll(queue) == 0);
  ibv_end_poll(queue);
  say("an empty queue", errno_name(ibv_start_poll(near.extended_receives, &options)));
}

void exchange_datagrams(Port& port) {
  Couple both(port, {IBV_QPT_UD}, {IBV_QPT_UD});
  auto& [near, far] = both;
  ibv_ah_attr route = port.route();
  ibv_ah* there = MUST(ibv_create_ah(port.domain, &route));
  near.receive(1, {near.piece(0, 100)});
  far.receive(2, {far.piece(0, 100)});
  for (const std::uint32_t key : {queue_key + 1, queue_key}) {
    MUST(near.post({.wr_id = 3, .opcode = IBV_WR_SEND, .wr = {.ud = {there, far.pair->qp_num, key}}},
                   {near.put(200, key == queue_key ? "right" : "wrong key")}));
    say("datagram", next(near.sends));
  }
  ibv_wc got = await_completion(far.receives);
  say("received", describe(got), far.text(40, 5), got.src_qp == near.pair->qp_num,
      (got.wc_flags & IBV_WC_GRH) != 0);
  ibv_ah* back = MUST(ibv_create_ah_from_wc(port.domain, &got, reinterpret_cast<ibv_grh*>(far.memory.data()), 1));
  MUST(far.post({.wr_id = 4, .opcode = IBV_WR_SEND, .wr = {.ud = {back, got.src_qp, queue_key}}},
                {far.put(200, "back")}));
  say("answered", next(far.sends), next(near.receives));
  MUST(ibv_destroy_ah(back));
  MUST(ibv_destroy_ah(there));
}

/// Each thread takes whichever completion comes, so all share one send queue and one completion queue.
void add_from_threads(Port& port) {
  constexpr std::size_t threads = 4;
  constexpr std::size_t each = 200;
  Couple both(port);
  End& near = both.near;
  std::vector<std::uint64_t> ids(threads * each);
  {
    std::vector<std::jthread> adders;
    for (std::size_t thread = 0; thread < threads; ++thread) {
      adders.emplace_back([&, thread] {
        for (std::size_t id = thread * each; id < (thread + 1) * each; ++id) {
          MUST(near.post({.wr_id = id, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .wr = {.atomic = {0, 1}}},
                         {near.piece(8 * id, 8)}, &both.far));
          const ibv_wc done = await_completion(near.sends);
          MUST(done.status);
          ids[id] = done.wr_id;
        }
      });
    }
  }
  std::vector<std::uint64_t> all(ids.size());
  std::vector<std::uint64_t> found(ids.size());
  std::iota(all.begin(), all.end(), 0);
  std::memcpy(found.data(), near.memory.data(), 8 * found.size());
  std::ranges::sort(ids);
  std::ranges::sort(found);
  say("threads add up to", word_at(both.far, 0), "each completion once", ids == all, "each value once",
      found == all);
}

}  // namespace

void transfers(Port& port) {
  send_and_write(port, IBV_QPT_RC, "RC");
  send_and_write(port, IBV_QPT_UC, "UC");
  read_and_change(port);
  long_list_keeps_its_order(port);
  draft_requests(port);
  exchange_datagrams(port);
  add_from_threads(port);
}

}  // namespace plain
