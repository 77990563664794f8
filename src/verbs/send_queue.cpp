#include "verbs/send_queue.hpp"

#include <endian.h>

#include "verbs/addressing.hpp"
#include "verbs/chain.hpp"
#include "verbs/failure.hpp"
#include "verbs/queue_pair.hpp"
#include "verbs/window.hpp"

namespace yonder::verbs {
using device::Step;
using rdma::Opcode;

namespace {

/// A long run of steps reports this often, so that its first buffers are free before its last are sent.
constexpr std::uint64_t bytes_per_report = 256 << 10;

constexpr std::array native_opcodes{IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
                                    IBV_WR_ATOMIC_CMP_AND_SWP};

constexpr unsigned flag_if(bool condition, ibv_send_flags flag) noexcept { return condition ? unsigned{flag} : 0; }

/// `request` is a step or a request of the queue tier.
void set_atomic(ibv_send_wr& native, const auto& request) noexcept {
  const std::uint64_t first = request.opcode == Opcode::fetch_add ? request.operand : request.compare;
  native.wr.atomic = {request.remote_address, first, request.operand, request.remote_key};
}

/// cxgb4 merges a chain of just a Write and a Send into one request, which ignores the Write's inline flag and both
/// fences (post_write_cmpl in rdma-core's providers/cxgb4/qp.c).
bool may_be_merged(const ibv_send_wr& first) noexcept {
  return first.opcode == IBV_WR_RDMA_WRITE && first.next != nullptr && first.next->next == nullptr &&
         first.next->opcode == IBV_WR_SEND;
}

}  // namespace

SendQueue::SendQueue(QueuePair& owner, std::shared_ptr<CompletionQueue> completions,
                     std::shared_ptr<ProtectionDomain> domain, BoundWindows& windows, bool shared_engine)
    : entries(owner, std::move(completions), owner.limits.send_depth, !domain->nic().traits.iwarp),
      shared_engine_(shared_engine),
      sends_per_report_(std::max(owner.limits.send_depth / 4, 1U)),
      sends_until_report_(sends_per_report_),
      single_bytes_(owner.limits.inline_size),
      traits_(domain->nic().traits),
      request_size_(domain->device->attributes.limits.request_size),
      owner_(owner),
      domain_(std::move(domain)),
      windows_(windows) {
  inline_size = owner.limits.inline_size;
  offloaded = true;
  single_.sg_list = &single_piece_;
  close();
}

void SendQueue::open(const Settings& settings) noexcept {
  settings_ = settings;
  direct_ = settings.reads && traits_.expansion == 1 && !shared_engine_;
}

void SendQueue::close() noexcept {
  settings_.native = nullptr;
  settings_.reads = true;  // They are flushed like the rest.
  direct_ = false;
}

[[gnu::always_inline]] inline void SendQueue::ring(ibv_send_wr* first) noexcept {
  ibv_send_wr* refused;  // NOLINT(cppcoreguidelines-init-variables): it is only written
  if (const int error = ibv_post_send(settings_.native, first, &refused)) [[unlikely]] {
    owner_.post_failed("ibv_post_send", error);
  }
}

[[gnu::always_inline]] inline void SendQueue::ring(Chain& chain) noexcept {
  if (chain.empty()) return;
  ibv_send_wr* first = chain.take();
  if (traits_.iwarp && settings_.native != nullptr && may_be_merged(*first)) [[unlikely]] {
    ibv_send_wr* second = std::exchange(first->next, nullptr);
    ring(std::exchange(first, second));
  }
  settings_.native != nullptr ? ring(first) : entries.flush();
}

[[gnu::always_inline]] inline bool SendQueue::enter(ibv_send_wr& native, const Step& step, std::uint64_t id,
                                                    bool signalled, std::byte* room) noexcept {
  const bool inlined = fits_inline(step);
  const ibv_sge payload{address_of(step.data), static_cast<std::uint32_t>(step.size), step.local_key};
  if (step.flags.prefixed) {
    if (!inlined) return false;
    std::memcpy(room, &step.prefix, sizeof(step.prefix));
    copy_bytes(room + sizeof(step.prefix), step.data, step.size);
    native.sg_list[0] = {address_of(room), static_cast<std::uint32_t>(sizeof(step.prefix) + step.size), 0};
    native.num_sge = 1;
    signalled = --sends_until_report_ == 0;
    if (signalled) sends_until_report_ = sends_per_report_;
  } else {
    if (!inlined && !step.flags.registered) return false;
    native.sg_list[0] = payload;
    native.num_sge = payload.length == 0 ? 0 : 1;
    if (step.opcode > Opcode::read) [[unlikely]] {
      set_atomic(native, step);
    } else if (step.opcode != Opcode::send) {
      native.wr.rdma = {step.remote_address, step.remote_key};
    }
  }
  native.wr_id = entries.next_native_id();
  native.opcode = native_opcodes[static_cast<std::size_t>(step.opcode)];
  native.send_flags = flag_if(signalled, IBV_SEND_SIGNALED) | flag_if(inlined, IBV_SEND_INLINE) |
                      flag_if(step.flags.fenced, IBV_SEND_FENCE);
  entries.push(id, step.opcode, signalled).suspect = inlined ? ibv_sge{} : payload;
  return true;
}

device::Submitted SendQueue::submit(std::span<const Step> steps, std::uint64_t first_id) noexcept {
  if (steps.size() != 1 || !direct_) [[unlikely]] {
    return submit_chain(steps, first_id);
  }
  if (!enter(single_, steps.front(), first_id, true, single_bytes_.data())) return {};
  ring(&single_);
  return {0, 1};
}

device::Submitted SendQueue::submit_chain(std::span<const Step> steps, std::uint64_t id) noexcept {
  const auto lock = owner_.lock_engine();
  std::uint32_t count = 0;
  const Step* last_to_report = nullptr;
  for (const Step& step : steps) {
    if (!fits_inline(step) && (step.flags.prefixed || !step.flags.registered)) break;
    if (!step.flags.prefixed) last_to_report = &step;
    ++count;
  }
  Chain chain;
  std::uint64_t unreported_bytes = 0;
  for (const Step& step : steps.first(count)) {
    if (chain.full()) ring(chain);
    unreported_bytes += step.size;
    const bool signalled = &step == last_to_report || unreported_bytes >= bytes_per_report;
    if (signalled) unreported_bytes = 0;
    enter(chain.add_with_piece(), step, std::exchange(id, id_after(id, 1)), signalled,
          chain.take_bytes(step.flags.prefixed ? step.size + step.prefix_size() : 0));
    Errc error = step.opcode >= Opcode::read && !settings_.reads ? Errc::unsupported : Errc::ok;
    if (error == Errc::ok && traits_.expansion > 1) error = adapt(chain, step.flags.unconfirmed);
    if (error == Errc::ok) continue;
    chain.drop_last();
    entries.fail_last(error == Errc::unsupported ? peer_takes_no_reads : cannot_register_sink);
    ring(chain);
    owner_.stop_for_failure();
  }
  ring(chain);
  return {0, count};
}

[[gnu::always_inline]] inline Errc SendQueue::append(Chain& chain, const rdma::SendRequest& request) noexcept {
  if (entries.room() == 0) return Errc::queue_full;
  if (request.local.size() > owner_.limits.send_list_length || request.opcode > Opcode::compare_swap) {
    return Errc::invalid_argument;
  }
  ibv_send_wr& native = chain.add(entries.next_native_id());
  const std::uint64_t size = chain.add_pieces(request.local);
  native.opcode = native_opcodes[static_cast<std::size_t>(request.opcode)];
  native.send_flags = flag_if(request.signalled, IBV_SEND_SIGNALED) | flag_if(request.inlined, IBV_SEND_INLINE) |
                      flag_if(request.fenced, IBV_SEND_FENCE);
  native.wr.rdma = {request.remote_address, request.remote_key};
  Errc error = size > request_size_ ? Errc::message_too_large : Errc::ok;
  if (request.inlined && (request.opcode >= Opcode::read || size > inline_size)) error = Errc::invalid_argument;
  if (request.opcode > Opcode::read) [[unlikely]] {
    set_atomic(native, request);
    // rxe would refuse a misaligned one within the post, and so fail the whole chain.
    if (native.num_sge != 1 || size != 8 || request.remote_address % 8 != 0) error = Errc::invalid_argument;
    if (!domain_->capabilities.atomics) error = Errc::unsupported;
  }
  if (request.opcode >= Opcode::read && !settings_.reads) error = Errc::unsupported;
  if (request.immediate || request.solicited || owner_.type != rdma::QueuePairType::reliable) [[unlikely]] {
    if (const Errc refusal = extend(native, request, size); refusal != Errc::ok) error = refusal;
  }
  if (error == Errc::ok) [[likely]] {
    if (request.inlined && native.num_sge > 1) join_pieces(native, chain.take_bytes(size));
    entries.push(request.id, request.opcode, request.signalled).suspect =
        traits_.vague_failures && !request.inlined ? domain_->suspect_among(pieces_of(native)) : ibv_sge{};
    if (traits_.expansion == 1 || (error = adapt(chain, request.unconfirmed)) == Errc::ok) return Errc::ok;
    entries.drop_last();
  }
  chain.drop_last();
  return error;
}

rdma::Posted SendQueue::post(std::span<const rdma::SendRequest> requests) noexcept {
  Chain chain;
  rdma::Posted posted;
  for (const rdma::SendRequest& request : requests) {
    posted.error = append(chain, request);
    if (posted.error != Errc::ok || ++posted.count == requests.size()) break;
    if (chain.full()) ring(chain);
  }
  ring(chain);
  return posted;
}

int SendQueue::post_local(ibv_send_wr& native, std::uint64_t id, Opcode opcode) noexcept {
  native.wr_id = entries.next_native_id();
  native.send_flags = IBV_SEND_SIGNALED;
  entries.push(id, opcode, true).suspect = {};
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(settings_.native, &native, &refused);
}

/// Adds what a plain request on a reliable connection has no use for.
Errc SendQueue::extend(ibv_send_wr& native, const rdma::SendRequest& request, std::uint64_t size) const noexcept {
  const bool send = request.opcode == Opcode::send;
  const bool reliable = owner_.type == rdma::QueuePairType::reliable;
  if (!send && request.opcode != Opcode::write)
    return reliable && !request.immediate ? Errc::ok : Errc::invalid_argument;
  if (request.immediate) {
    if (traits_.iwarp || traits_.faults.immediate_data) return Errc::unsupported;
    native.opcode = send ? IBV_WR_SEND_WITH_IMM : IBV_WR_RDMA_WRITE_WITH_IMM;
    native.imm_data = htobe32(*request.immediate);
  }
  // ibv_post_send(3) allows each of these flags only where it has a meaning.
  if (request.solicited && (send || request.immediate)) native.send_flags |= IBV_SEND_SOLICITED;
  if (!reliable) native.send_flags &= ~static_cast<unsigned>(IBV_SEND_FENCE);
  if (owner_.type != rdma::QueuePairType::datagram) return Errc::ok;

  const rdma::Destination* to = request.destination;
  if (!send || to == nullptr || to->address == nullptr || to->address->protection != owner_.protection ||
      to->number > rdma::max_number) {
    return Errc::invalid_argument;
  }
  // A NIC reads a key's top bit as "the sender's own", but rxe does not.
  native.wr.ud = {static_cast<const AddressHandle*>(to->address)->native(), to->number,
                  to->queue_key >> 31 != 0 ? settings_.queue_key : to->queue_key};
  return size > settings_.mtu ? Errc::message_too_large : Errc::ok;
}

/// Adapts the chain's last work request, which has been recorded, to a device with quirks. It fails only if a
/// Read's destination cannot be registered.
Errc SendQueue::adapt(Chain& chain, bool unconfirmed) noexcept {
  ibv_send_wr& native = chain.last();
  const bool read = native.opcode == IBV_WR_RDMA_READ;
  const bool signalled = (native.send_flags & IBV_SEND_SIGNALED) != 0;
  const bool needs_proof = traits_.iwarp && native.opcode == IBV_WR_RDMA_WRITE && !unconfirmed && settings_.reads;
  try {
    if (read && traits_.writable_sinks && settings_.native != nullptr) open_sinks(pieces_of(native));
  } catch (...) {
    return code_of(current_error());
  }
  // siw refuses a fence on a Read. It has no atomics, and Reads keep their order anyway.
  if (read && traits_.siw) native.send_flags &= ~static_cast<unsigned>(IBV_SEND_FENCE);
  if (read && traits_.split_reads) chain.split_read();
  unproven_ = !read && (unproven_ || needs_proof);
  // The signalled request stands for those before it, whatever kind it is itself.
  if (unproven_ && signalled) {
    chain.add_proof();
    unproven_ = false;
  }
  ibv_send_wr& last = chain.last();
  if (last.opcode == IBV_WR_RDMA_READ && last.num_sge == 0) fill_empty_read(chain);
  // siw completes a Send ahead of an earlier Read, and gives TCP the pages of a request that is not signalled.
  if (!entries.in_order()) last.send_flags |= IBV_SEND_SIGNALED;
  return Errc::ok;
}

void SendQueue::fill_empty_read(Chain& chain) const noexcept {
  ibv_send_wr& read = chain.last();
  if (settings_.proof_target) {
    read.wr.rdma = {settings_.proof_target->address, settings_.proof_target->key};
    read.sg_list[0] = settings_.proof_sink;
  }
  if (settings_.proof_target || traits_.siw) read.num_sge = 1;
}

void SendQueue::open_sinks(std::span<ibv_sge> pieces) {
  std::vector<std::unique_ptr<Window>> sinks;
  for (ibv_sge& piece : pieces) {
    Window& sink = *sinks.emplace_back(std::make_unique<Window>(domain_));
    const std::lock_guard lock(domain_->mutex);
    Region* region = domain_->find(piece);
    // A bad piece goes to the device as it is, and fails there.
    if (region == nullptr || !region->writable()) continue;
    const auto slice = region->bytes.subspan(piece.addr - region->address, piece.length);
    piece.lkey = sink.open(*region, slice, Access::write, windows_);
  }
  entries.last_sinks() = std::move(sinks);
}

}  // namespace yonder::verbs
