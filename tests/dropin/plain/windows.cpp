// Memory windows, atomic writes, and a change of a region's rights.
#include "rig.hpp"

namespace plain {
namespace {

/// Two ends, and a window that `far` may bind to bytes 64 to 128 of its memory.
struct Windowed : Couple {
  /// The near end allows its peer nothing, which must not hinder a bind.
  Windowed(Port& port, ibv_mw_type type)
      : Couple(port, {.access = 0}), window(MUST(ibv_alloc_mw(port.domain, type))) {
    region =
        MUST(ibv_reg_mr(port.domain, far.memory.data(), memory_size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
  }
  Windowed(const Windowed&) = delete;
  ~Windowed() {
    MUST(ibv_dealloc_mw(window));
    MUST(ibv_dereg_mr(region));
  }

  std::string bind(std::uint64_t length = 64) {
    const ibv_mw_bind_info place{region, far.at(64), length, IBV_ACCESS_REMOTE_WRITE};
    int error = 0;
    if (window->type == IBV_MW_TYPE_1) {
      ibv_mw_bind wanted{7, IBV_SEND_SIGNALED, place};
      error = ibv_bind_mw(far.pair, window, &wanted);
      key = window->rkey;
    } else {
      ibv_send_wr work{.wr_id = 7, .opcode = IBV_WR_BIND_MW};
      work.bind_mw = {window, ibv_inc_rkey(key), place};
      if ((error = far.post(work, {})) == 0) key = work.bind_mw.rkey;
    }
    return error != 0 ? errno_name(error) : next(far.sends);
  }

  std::string access(std::uint32_t with, std::size_t offset = 64, ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE) {
    MUST(
        near.post({.wr_id = 1, .opcode = opcode, .wr = {.rdma = {far.at(offset), with}}}, {near.put(0, "window")}));
    return next(near.sends);
  }

  ibv_mw* window;
  ibv_mr* region;
  std::uint32_t key = window->rkey;
};

void use_either_type(Port& port, ibv_mw_type type) {
  say("type", type);
  {
    Windowed both(port, type);
    say("before a bind", both.access(both.key));
  }
  {
    Windowed both(port, type);
    say("larger than its region", both.bind(memory_size));
    say("bound", both.bind());
    const std::string written = both.access(both.key);
    say("inside", written, both.far.text(64, 6));
    say("its region cannot go", errno_name(ibv_dereg_mr(both.region)));
    say("past its end", both.access(both.key, 124));
  }
  Windowed both(port, type);
  both.bind();
  say("without the right", both.access(both.key, 64, IBV_WR_RDMA_READ));
}

void bind_again(Port& port) {
  Windowed both(port, IBV_MW_TYPE_1);
  both.bind();
  const std::uint32_t first = both.key;
  both.access(first);
  const std::string bound = both.bind();
  say("bound again", bound, both.access(both.key));
  say("with the earlier key", both.access(first));
}

void invalidate(Port& port) {
  {
    Windowed both(port, IBV_MW_TYPE_2);
    both.bind();
    both.access(both.key);
    say("type 2 while it is bound", both.bind());
    MUST(both.far.post({.wr_id = 8, .opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = both.key}, {}));
    const std::string invalidated = next(both.far.sends);
    say("a local invalidate", invalidated, both.access(both.key));
  }
  {
    Windowed both(port, IBV_MW_TYPE_2);
    for (const std::uint32_t length : {5, 200'000}) {
      both.bind();
      both.access(both.key);
      both.far.receive(2, {both.far.piece(256, length)});
      MUST(both.near.post({.wr_id = 3, .opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = both.key},
                          {both.near.piece(0, length)}));
      const ibv_wc received = await_completion(both.far.receives);
      say("a send with invalidate", next(both.near.sends), describe(received),
          received.wc_flags == IBV_WC_WITH_INV && received.invalidated_rkey == both.key);
    }
    say("after it", both.access(both.key));
  }
  {
    Windowed both(port, IBV_MW_TYPE_2);
    both.bind();
    Couple others(port);
    MUST(others.near.post({.wr_id = 1, .opcode = IBV_WR_RDMA_WRITE, .wr = {.rdma = {both.far.at(64), both.key}}},
                          {others.near.piece(0, 8)}));
    say("from another queue pair", next(others.near.sends));
  }
  Couple both(port);
  both.far.receive(2, {both.far.piece(0, 8)});
  MUST(both.near.post({.wr_id = 3, .opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = both.far.region->rkey},
                      {both.near.piece(0, 8)}));
  say("a region cannot be invalidated", await_completion(both.near.sends).status != IBV_WC_SUCCESS);
}

void write_atomically(Port& port) {
  Couple both(port);
  auto& [near, far] = both;
  for (const std::size_t offset : {8, 20}) {
    const int error =
        near.post({.wr_id = 1, .opcode = IBV_WR_ATOMIC_WRITE, .wr = {.rdma = {far.at(offset), far.region->rkey}}},
                  {near.put(0, "one word")});
    const std::string written = error != 0 ? errno_name(error) : next(near.sends);
    say("an atomic write", written, far.text(8, 8));
  }
}

void change_rights(Port& port) {
  Couple both(port);
  End& far = both.far;
  const auto access = [&](ibv_wr_opcode opcode) {
    MUST(both.near.post({.wr_id = 1, .opcode = opcode}, {both.near.piece(0, 8)}, &both.far));
    return next(both.near.sends);
  };
  const std::uint32_t key = far.region->rkey;
  access(IBV_WR_RDMA_WRITE);
  MUST(ibv_rereg_mr(far.region, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, IBV_ACCESS_REMOTE_READ));
  say("fewer rights under the same key", far.region->rkey == key, access(IBV_WR_RDMA_READ));
  say("the right that is gone", access(IBV_WR_RDMA_WRITE));
}

}  // namespace

void windows(Port& port) {
  for (const ibv_mw_type type : {IBV_MW_TYPE_1, IBV_MW_TYPE_2}) use_either_type(port, type);
  bind_again(port);
  invalidate(port);
  write_atomically(port);
  change_rights(port);
}

}  // namespace plain
