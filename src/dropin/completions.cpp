// Completion queues, both ways to poll them, and their channels.
#include <netinet/in.h>

#include "dropin/objects.hpp"
#include "rdma/soft_extras.hpp"

namespace yonder::dropin {
namespace {

using rdma::Opcode;

[[gnu::cold]] ibv_wc_status status_of(const rdma::Completion& completion) noexcept {
  if (completion.native != 0) return static_cast<ibv_wc_status>(completion.native);
  switch (completion.status) {
    case Errc::flushed: return IBV_WC_WR_FLUSH_ERR;
    case Errc::local_access: return IBV_WC_LOC_PROT_ERR;
    case Errc::remote_access: return IBV_WC_REM_ACCESS_ERR;
    case Errc::message_too_large:
      return completion.opcode >= Opcode::receive ? IBV_WC_LOC_LEN_ERR : IBV_WC_REM_INV_REQ_ERR;
    case Errc::protocol: return IBV_WC_REM_INV_REQ_ERR;
    case Errc::receiver_not_ready: return IBV_WC_RNR_RETRY_EXC_ERR;
    case Errc::out_of_memory:
    case Errc::limit_reached:
    case Errc::system:
    case Errc::device_failure: return IBV_WC_GENERAL_ERR;
    // All the ways in which a peer is not there look alike to a NIC.
    default: return IBV_WC_RETRY_EXC_ERR;
  }
}

/// In place: a copy would read it back before its fields have been stored.
void translate(const rdma::Completion& completion, ibv_wc& out) noexcept {
  static constexpr std::array opcodes{IBV_WC_SEND,      IBV_WC_RDMA_WRITE, IBV_WC_RDMA_READ,
                                      IBV_WC_FETCH_ADD, IBV_WC_COMP_SWAP,  IBV_WC_BIND_MW,
                                      IBV_WC_LOCAL_INV, IBV_WC_RECV,       IBV_WC_RECV_RDMA_WITH_IMM};
  static_assert(opcodes.size() == static_cast<std::size_t>(Opcode::notice) + 1);
  out = {};
  out.wr_id = completion.id;
  out.status = completion.status == Errc::ok ? IBV_WC_SUCCESS : status_of(completion);
  out.opcode = opcodes[static_cast<std::size_t>(completion.opcode)];
  out.vendor_err = static_cast<std::uint32_t>(completion.status);
  out.byte_len = completion.length;
  out.imm_data = htonl(completion.immediate);
  out.qp_num = completion.queue_pair;
  out.src_qp = completion.sender_number;
  out.wc_flags = (completion.has_header ? IBV_WC_GRH : 0) | (completion.has_immediate ? IBV_WC_WITH_IMM : 0);
  out.sl = completion.service_level;
  if (completion.immediate != 0 && !completion.has_immediate) [[unlikely]] {
    out.invalidated_rkey = completion.immediate;
    out.wc_flags = IBV_WC_WITH_INV;
  }
}

[[gnu::cold]] void restore_names(Completions& queue, std::span<ibv_wc> completions) noexcept {
  const std::lock_guard lock(Runtime::get().mutex);
  for (ibv_wc& completion : completions) {
    if (const auto found = queue.renamed.extract(completion.wr_id)) {
      std::tie(completion.wr_id, completion.opcode) = found.mapped();
    }
  }
  queue.has_renamed.store(!queue.renamed.empty(), std::memory_order_relaxed);
}

int poll_completions(ibv_cq* queue, int room, ibv_wc* out) noexcept {
  const Uncancellable uncancellable;
  std::array<rdma::Completion, 64> batch;
  int count = 0;
  while (count < room) {
    const auto wanted = std::span(batch).first(std::min(batch.size(), static_cast<std::size_t>(room - count)));
    const std::size_t got = ours(queue).queue.poll(wanted);
    for (const rdma::Completion& completion : wanted.first(got)) translate(completion, out[count++]);
    // Whoever sees a flush must be able to find the event that explains it.
    if (std::ranges::count(wanted.first(got), Errc::flushed, &rdma::Completion::status) > 0) [[unlikely]] {
      while (Runtime::get().dispatch_event()) {
      }
    }
    if (got < wanted.size()) break;
  }
  if (count > 0 && ours(queue).has_renamed.load(std::memory_order_relaxed)) [[unlikely]]
    restore_names(ours(queue), {out, out + count});
  return count;
}

int request_notification(ibv_cq* queue, int solicited_only) noexcept {
  const Uncancellable uncancellable;
  solicited_only != 0 ? ours(queue).queue.arm_solicited() : ours(queue).queue.arm();
  return 0;
}

int poll_next(ibv_cq_ex* theirs) noexcept {
  Completions& queue = ours(theirs);
  if (poll_completions(queue.plain(), 1, &queue.current) == 0) return ENOENT;
  queue.wr_id = queue.current.wr_id;
  queue.status = queue.current.status;
  return 0;
}

int poll_first(ibv_cq_ex* queue, ibv_poll_cq_attr* options) noexcept {
  if (options != nullptr && options->comp_mask != 0) return EINVAL;
  ours(queue).polling.lock();
  const int result = poll_next(queue);
  if (result != 0) ours(queue).polling.unlock();
  return result;
}

template <auto Field, class Value>
void reads(Value (*&call)(ibv_cq_ex*)) noexcept {
  call = [](ibv_cq_ex* queue) -> Value { return ours(queue).current.*Field; };
}

}  // namespace

Channel::Channel(Context& parent)
    : ibv_comp_channel{&parent.context, -1, 0}, channel(Runtime::get().engine, Runtime::get().device) {
  fd = channel.descriptor();
}

Completions::Completions(Context& parent, const ibv_cq_init_attr_ex& wanted)
    : ibv_cq_ex{},
      queue(Runtime::get().engine, Runtime::get().device, wanted.cqe,
            wanted.channel == nullptr ? nullptr : &ours(wanted.channel).channel, tag()) {
  context = &parent.context;
  channel = wanted.channel;
  cq_context = wanted.cq_context;
  cqe = static_cast<int>(wanted.cqe);
  start_poll = poll_first;
  next_poll = poll_next;
  end_poll = [](ibv_cq_ex* theirs) { ours(theirs).polling.unlock(); };
  read_imm_data = [](ibv_cq_ex* theirs) { return ours(theirs).current.imm_data; };
  reads<&ibv_wc::opcode>(read_opcode);
  reads<&ibv_wc::vendor_err>(read_vendor_err);
  reads<&ibv_wc::byte_len>(read_byte_len);
  reads<&ibv_wc::qp_num>(read_qp_num);
  reads<&ibv_wc::src_qp>(read_src_qp);
  reads<&ibv_wc::wc_flags>(read_wc_flags);
  reads<&ibv_wc::slid>(read_slid);
  reads<&ibv_wc::sl>(read_sl);
  reads<&ibv_wc::dlid_path_bits>(read_dlid_path_bits);
}

/// Its only event is an overrun.
void Completions::on_event(rdma::Event& /*event*/) {
  owner->events.push({{{.cq = plain()}, IBV_EVENT_CQ_ERR}, this});
}

Channel& create_channel(Context& context) {
  return Runtime::get().add(std::make_unique<Channel>(context), &context);
}

Completions& create_completions(Context& context, const ibv_cq_init_attr_ex& wanted) {
  if ((wanted.wc_flags & ~std::uint64_t{IBV_WC_STANDARD_FLAGS}) != 0) {
    fail_as_unsupported("a completion with time stamps, VLANs, flow tags or tag matching");
  }
  const bool flagged = (wanted.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0;
  if ((wanted.comp_mask & ~IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ||
      (flagged && (wanted.flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED) != 0)) {
    fail_as_unsupported("a completion queue that ignores overruns or has a parent domain");
  }
  require(wanted.cqe <= most_completions, "the depth is above max_cqe");
  require(wanted.comp_vector == 0, "there is one completion vector");
  Channel* channel = ours_or_null(wanted.channel);
  require(channel == nullptr || channel->owner == &context, "the channel belongs to another context");
  return Runtime::get().add(std::make_unique<Completions>(context, wanted), &context, {channel});
}

void install_completion_calls(Context& context) noexcept {
  context.context.ops.poll_cq = poll_completions;
  context.context.ops.req_notify_cq = request_notification;
  context.create_cq_ex = [](ibv_context* theirs, ibv_cq_init_attr_ex* wanted) -> ibv_cq_ex* {
    return or_null([&] { return &create_completions(ours(theirs), *wanted); });
  };
}

extern "C" {

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return or_null([&] { return &create_channel(ours(context)); });
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) { return destroy(ours(channel)); }

ibv_cq* ibv_create_cq(ibv_context* context, int depth, void* user, ibv_comp_channel* channel, int vector) {
  const ibv_cq_init_attr_ex wanted{
      static_cast<std::uint32_t>(depth), user, channel, static_cast<std::uint32_t>(vector), 0, 0, 0, nullptr};
  return or_null([&] { return create_completions(ours(context), wanted).plain(); });
}

/// It never shrinks, which the manual page allows.
int ibv_resize_cq(ibv_cq* theirs, int depth) {
  return or_errno([&] {
    Completions& queue = ours(theirs);
    require(std::cmp_greater_equal(depth, rdma::count_unpolled(queue.queue)), "the queue holds more than that");
    require(depth > 0 && std::cmp_less_equal(depth, most_completions) &&
                queue.queue.grow(static_cast<std::uint32_t>(depth)),
            "no queue can have that depth");
    queue.cqe = std::max(queue.cqe, depth);
  });
}

int ibv_destroy_cq(ibv_cq* queue) { return destroy(ours(queue)); }

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** out, void** user) {
  Channel& holder = ours(channel);
  return await_event(&holder, [&] {
    const std::optional<std::uint64_t> tag = holder.channel.wait(std::chrono::nanoseconds(0));
    if (!tag || Object::tagged(*tag).leaving) return false;
    auto& queue = static_cast<Completions&>(Object::tagged(*tag));
    ++queue.unacknowledged;
    *out = queue.plain();
    *user = queue.cq_context;
    return true;
  });
}

void ibv_ack_cq_events(ibv_cq* queue, unsigned count) {
  or_errno([&] { Runtime::get().acknowledge(ours(queue), count); });
}

}  // extern "C"
}  // namespace yonder::dropin
