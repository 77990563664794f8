// A queue pair's life. Its moves are in states.cpp.
#include <sys/resource.h>

#include "base/errors.hpp"
#include "base/log.hpp"
#include "dropin/objects.hpp"

namespace yonder::dropin {
namespace {

constexpr std::uint64_t datagram_operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
constexpr std::uint64_t unreliable_operations = datagram_operations | IBV_QP_EX_WITH_RDMA_WRITE |
                                                IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_BIND_MW |
                                                IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV;
constexpr std::uint64_t reliable_operations = unreliable_operations | IBV_QP_EX_WITH_RDMA_READ |
                                              IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                                              IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_WRITE;

bool has(const ibv_qp_init_attr_ex& wanted, std::uint32_t field) noexcept {
  return (wanted.comp_mask & field) != 0;
}

void check_support(const ibv_qp_init_attr_ex& wanted) {
  const ibv_qp_type type = wanted.qp_type;
  if (type != IBV_QPT_RC && type != IBV_QPT_UC && type != IBV_QPT_UD) {
    fail_as_unsupported("a queue pair type other than RC, UC and UD");
  }
  if (has(wanted, ~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) ||
      (has(wanted, IBV_QP_INIT_ATTR_CREATE_FLAGS) && wanted.create_flags != 0)) {
    fail_as_unsupported("a queue pair with creation flags, XRC, TSO or receive hashing");
  }
  const std::uint64_t possible = type == IBV_QPT_RC   ? reliable_operations
                                 : type == IBV_QPT_UC ? unreliable_operations
                                                      : datagram_operations;
  if (has(wanted, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) && (wanted.send_ops_flags & ~possible) != 0) {
    fail_as_unsupported("an operation in send_ops_flags");
  }
}

rdma::QueuePairOptions options_for(const ibv_qp_init_attr_ex& wanted) {
  const ibv_qp_cap& limits = wanted.cap;
  require(limits.max_inline_data <= most_inlined, "at most 1,024 bytes can be inlined");
  return {.type = wanted.qp_type == IBV_QPT_RC   ? rdma::QueuePairType::reliable
                  : wanted.qp_type == IBV_QPT_UC ? rdma::QueuePairType::unreliable
                                                 : rdma::QueuePairType::datagram,
          .limits = {std::max(limits.max_send_wr, 1U), std::max(limits.max_recv_wr, 1U),
                     std::max(limits.max_send_sge, 1U), std::max(limits.max_recv_sge, 1U),
                     std::max(limits.max_inline_data, rdma::QueueLimits().inline_size)},
          .shared_receives = wanted.srq == nullptr ? nullptr : &ours(wanted.srq).queue,
          .transport = Runtime::get().transport,
          .confirm_sends = true,
          .key_file = Runtime::get().key_file};
}

ibv_qp_cap granted(const rdma::QueueLimits& limits) noexcept {
  return {limits.send_depth, limits.receive_depth, limits.send_list_length, limits.receive_list_length,
          limits.inline_size};
}

/// A NIC's queue pair needs no descriptor. One of ours keeps a socket, and holds a few more while it connects. So
/// the soft limit grows with their number, and the program keeps what it had.
void make_room_for_descriptors(std::size_t pairs) noexcept {
  constexpr rlim_t for_each_pair = 8;
  static std::size_t covered = 16;
  rlimit limit{};
  if (pairs <= covered || getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur += std::min(limit.rlim_max - limit.rlim_cur, covered * for_each_pair);
  setrlimit(RLIMIT_NOFILE, &limit);
  covered *= 2;
}

/// A failure that no completion tells of is an asynchronous event.
std::optional<ibv_event_type> event_for(const rdma::Event& event) noexcept {
  if (event.in_completion || !event.error) return {};
  switch (code_of(*event.error)) {
    case Errc::remote_access: return IBV_EVENT_QP_ACCESS_ERR;
    case Errc::protocol: return IBV_EVENT_QP_REQ_ERR;
    case Errc::device_failure: return IBV_EVENT_QP_FATAL;
    default: return {};
  }
}

}  // namespace

Pair::Pair(Domain& parent, const ibv_qp_init_attr_ex& wanted)
    : ibv_qp_ex{},
      pair(parent.domain, ours(wanted.send_cq).queue, ours(wanted.recv_cq).queue, tag(), options_for(wanted)),
      limits(granted(pair.limits())),
      signals_all(wanted.sq_sig_all != 0),
      counts_bytes(log::enabled(log::Area::verbs, log::Level::info)) {
  qp_base.context = parent.context;
  qp_base.qp_context = wanted.qp_context;
  qp_base.pd = &parent;
  qp_base.send_cq = wanted.send_cq;
  qp_base.recv_cq = wanted.recv_cq;
  qp_base.srq = wanted.srq;
  qp_base.qp_num = pair.number();
  qp_base.qp_type = wanted.qp_type;
  if (has(wanted, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) {
    draft.emplace(limits);
    install_drafting_calls(*this);
  }
  Runtime::get().pairs[qp_base.qp_num] = this;
}

Pair::~Pair() {
  if (bytes_posted > 0) {
    log::write(log::Area::verbs, log::Level::info, "queue pair {:#x} posted {} bytes over {}", qp_base.qp_num,
               bytes_posted.load(), qp_base.qp_type == IBV_QPT_UD ? "udp" : to_string(pair.transport()));
  }
  Runtime::get().pairs.erase(qp_base.qp_num);
  if (watcher != nullptr) watcher->on_pair_destroyed();
}

void Pair::on_event(rdma::Event& event) {
  if (event.error && event.error->code() != Errc::closed) {
    log_failure(fmt::format("queue pair {:#x}", qp_base.qp_num), *event.error);
  }
  if (event.type == rdma::EventType::disconnected) {
    const auto report = [&](ibv_event_type type) { owner->events.push({{{.qp = &qp_base}, type}, this}); };
    if (const auto type = event_for(event)) report(*type);
    if (qp_base.srq != nullptr) report(IBV_EVENT_QP_LAST_WQE_REACHED);
  }
  if (watcher != nullptr) watcher->on_pair_event(event);
}

ibv_qp_init_attr_ex extended(const ibv_qp_init_attr& wanted, ibv_pd* domain) noexcept {
  ibv_qp_init_attr_ex whole{};
  std::memcpy(&whole, &wanted, offsetof(ibv_qp_init_attr_ex, comp_mask));
  whole.comp_mask = IBV_QP_INIT_ATTR_PD;
  whole.pd = domain;
  return whole;
}

Pair& create_pair(ibv_qp_init_attr_ex& wanted) {
  check_support(wanted);
  require(has(wanted, IBV_QP_INIT_ATTR_PD) && wanted.pd != nullptr && wanted.send_cq != nullptr &&
              wanted.recv_cq != nullptr,
          "a queue pair needs a protection domain and two completion queues");
  Domain& parent = ours(wanted.pd);
  Completions& sends = ours(wanted.send_cq);
  Completions& receives = ours(wanted.recv_cq);
  require(sends.owner == parent.owner && receives.owner == parent.owner,
          "a completion queue belongs to another context");
  make_room_for_descriptors(Runtime::get().pairs.size() + 1);
  Pair& made = Runtime::get().add(std::make_unique<Pair>(parent, wanted), parent.owner,
                                  {&parent, &sends, &receives, ours_or_null(wanted.srq)});
  wanted.cap = made.limits;
  return made;
}

void install_pair_calls(Context& context) noexcept {
  context.create_qp_ex = [](ibv_context* /*context*/, ibv_qp_init_attr_ex* wanted) {
    return or_null([&] { return &create_pair(*wanted).qp_base; });
  };
}

extern "C" {

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* wanted) {
  return or_null([&] {
    ibv_qp_init_attr_ex whole = extended(*wanted, domain);
    Pair& made = create_pair(whole);
    wanted->cap = made.limits;
    return &made.qp_base;
  });
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* pair) { return ours(pair).draft ? &ours(pair) : nullptr; }

int ibv_modify_qp(ibv_qp* pair, ibv_qp_attr* wanted, int mask) {
  return or_errno([&] { ours(pair).modify(*wanted, mask); });
}

int ibv_query_qp(ibv_qp* theirs, ibv_qp_attr* out, int /*mask*/, ibv_qp_init_attr* made_with) {
  return or_errno([&] {
    Pair& pair = ours(theirs);
    *out = pair.attributes;
    out->qp_state = out->cur_qp_state = pair.refresh_state();
    out->cap = pair.limits;
    *made_with = {theirs->qp_context, theirs->send_cq, theirs->recv_cq,         theirs->srq,
                  pair.limits,        theirs->qp_type, pair.signals_all ? 1 : 0};
  });
}

/// Only a Write's last byte is sure to come last.
int ibv_query_qp_data_in_order(ibv_qp* /*pair*/, ibv_wr_opcode /*opcode*/, std::uint32_t /*flags*/) { return 0; }

int ibv_destroy_qp(ibv_qp* pair) {
  return or_errno([&] {
    if (!ours(pair).groups.empty()) fail(EBUSY, "the queue pair is still attached to a multicast group");
    Runtime::get().destroy(ours(pair));
  });
}

}  // extern "C"
}  // namespace yonder::dropin
