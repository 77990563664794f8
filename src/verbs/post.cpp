// Turns requests into work requests.
#include <endian.h>

#include "verbs/addressing.hpp"
#include "verbs/chain.hpp"
#include "verbs/failure.hpp"
#include "verbs/queue_pair.hpp"
#include "verbs/window.hpp"

namespace yonder::verbs {
using rdma::Opcode;

class Chain : public BasicChain<ibv_send_wr> {
 public:
  /// Makes the last request, a Read, into one for each piece.
  void split_read() noexcept {
    while (last().num_sge > 1) {
      ibv_send_wr& first = last();
      ibv_send_wr& rest = add(first.wr_id);
      rest.sg_list = first.sg_list + 1;
      rest.num_sge = std::exchange(first.num_sge, 1) - 1;
      rest.opcode = IBV_WR_RDMA_READ;
      rest.send_flags = first.send_flags & IBV_SEND_SIGNALED;
      rest.wr.rdma = {first.wr.rdma.remote_addr + first.sg_list->length, first.wr.rdma.rkey};
      first.send_flags &= ~static_cast<unsigned>(IBV_SEND_SIGNALED);
    }
  }

  /// The peer answers a Read only after it has placed earlier Writes (RFC 5040, 5.5).
  void add_proof() noexcept {
    last().send_flags &= ~static_cast<unsigned>(IBV_SEND_SIGNALED);
    ibv_send_wr& proof = add(last().wr_id);
    proof.opcode = IBV_WR_RDMA_READ;
    proof.send_flags = 0;
    proof.wr.rdma = {0, any_key};
  }
};

[[gnu::always_inline]] inline Errc QueuePair::append(Chain& chain, const rdma::SendRequest& request) noexcept {
  if (sends_->full()) return Errc::queue_full;
  ibv_send_wr& native = chain.add(sends_->next_native_id());
  const std::uint64_t size = chain.add_pieces(request.local);
  native.send_flags =
      (request.signalled ? unsigned{IBV_SEND_SIGNALED} : 0) | (request.fenced ? unsigned{IBV_SEND_FENCE} : 0);
  native.wr.rdma = {request.remote_address, request.remote_key};
  Errc error = size > request_size_ ? Errc::message_too_large : Errc::ok;
  switch (request.opcode) {
    case Opcode::send:
    case Opcode::write:
      native.opcode = request.opcode == Opcode::send ? IBV_WR_SEND : IBV_WR_RDMA_WRITE;
      if (!request.inlined) break;
      native.send_flags |= IBV_SEND_INLINE;
      if (size > limits.inline_size) error = Errc::invalid_argument;
      break;
    case Opcode::read:
      native.opcode = IBV_WR_RDMA_READ;
      if (request.inlined) error = Errc::invalid_argument;
      if (reads_out_ == 0) error = Errc::unsupported;
      break;
    case Opcode::fetch_add:
    case Opcode::compare_swap: {
      const bool add = request.opcode == Opcode::fetch_add;
      native.opcode = add ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
      native.wr.atomic = {request.remote_address, add ? request.operand : request.compare, request.operand,
                          request.remote_key};
      if (request.inlined || native.num_sge != 1 || size != 8) error = Errc::invalid_argument;
      // rxe would refuse it within the post, and so fail the whole chain.
      if (request.remote_address % 8 != 0) error = Errc::invalid_argument;
      if (!atomics_ || reads_out_ == 0) error = Errc::unsupported;
      break;
    }
    default: error = Errc::invalid_argument;
  }
  if (request.immediate || request.solicited || type != rdma::QueuePairType::reliable) [[unlikely]] {
    if (const Errc refusal = extend(native, request, size); refusal != Errc::ok) error = refusal;
  }
  if (error != Errc::ok) [[unlikely]] {
    chain.drop_last();
    return error;
  }
  const ibv_sge suspect =
      traits_.vague_failures && !request.inlined ? domain_->suspect_among(pieces_of(native)) : ibv_sge{};
  if (traits_.expansion > 1 && (error = adapt(chain, request)) != Errc::ok) return error;
  sends_->push(request.id, request.opcode, request.signalled).suspect = suspect;
  return Errc::ok;
}

/// Adds what a plain request on a reliable connection has no use for.
Errc QueuePair::extend(ibv_send_wr& native, const rdma::SendRequest& request, std::uint64_t size) const noexcept {
  const bool send = request.opcode == Opcode::send;
  const bool reliable = type == rdma::QueuePairType::reliable;
  if (!send && request.opcode != Opcode::write)
    return reliable && !request.immediate ? Errc::ok : Errc::invalid_argument;
  if (request.immediate) {
    if (traits_.iwarp) return Errc::unsupported;
    native.opcode = send ? IBV_WR_SEND_WITH_IMM : IBV_WR_RDMA_WRITE_WITH_IMM;
    native.imm_data = htobe32(*request.immediate);
  }
  // ibv_post_send(3) allows each of these flags only where it has a meaning.
  if (request.solicited && (send || request.immediate)) native.send_flags |= IBV_SEND_SOLICITED;
  if (!reliable) native.send_flags &= ~static_cast<unsigned>(IBV_SEND_FENCE);
  if (type != rdma::QueuePairType::datagram) return Errc::ok;

  const rdma::Destination* to = request.destination;
  if (!send || to == nullptr || to->address == nullptr || to->address->protection != protection ||
      to->number > rdma::max_number) {
    return Errc::invalid_argument;
  }
  // A NIC reads a key's top bit as "the sender's own", but rxe does not.
  native.wr.ud = {static_cast<const AddressHandle*>(to->address)->native(), to->number,
                  to->queue_key >> 31 != 0 ? facts_.queue_key : to->queue_key};
  return size > facts_.mtu ? Errc::message_too_large : Errc::ok;
}

/// Adapts the chain's last work request to a device with quirks, or drops it.
Errc QueuePair::adapt(Chain& chain, const rdma::SendRequest& request) noexcept {
  ibv_send_wr& native = chain.last();
  const bool read = request.opcode == Opcode::read;
  const bool needs_proof =
      traits_.iwarp && request.opcode == Opcode::write && !request.unconfirmed && reads_out_ > 0;
  try {
    if (read && traits_.writable_sinks && state_ != State::error) open_sinks(pieces_of(native));
  } catch (...) {
    chain.drop_last();
    return code_of(current_error());
  }
  // siw refuses a fence on a Read. It has no atomics, and Reads keep their order anyway.
  if (read && traits_.siw) native.send_flags &= ~static_cast<unsigned>(IBV_SEND_FENCE);
  if (read && traits_.split_reads) chain.split_read();
  unproven_ = !read && (unproven_ || needs_proof);
  // The signalled request vouches for those before it, whatever kind it is itself.
  if (unproven_ && request.signalled) {
    chain.add_proof();
    unproven_ = false;
  }
  ibv_send_wr& last = chain.last();
  if (last.opcode == IBV_WR_RDMA_READ && last.num_sge == 0) fill_empty_read(chain);
  // siw completes a Send ahead of an earlier Read, and lends TCP the pages of a request that is not signalled.
  if (!sends_->in_order()) last.send_flags |= IBV_SEND_SIGNALED;
  return Errc::ok;
}

void QueuePair::fill_empty_read(Chain& chain) const noexcept {
  if (proof_target_) {
    chain.last().wr.rdma = {proof_target_->address, proof_target_->key};
    chain.add_piece({proof_byte_->address, 1, proof_byte_->local_key});
  } else if (traits_.siw) {
    chain.add_piece(empty_piece);
  }
}

void QueuePair::open_sinks(std::span<ibv_sge> pieces) {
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
  sends_->next_sinks() = std::move(sinks);
}

/// Some of the chain may be posted, without the tail that would report on it. So all of it is flushed.
void QueuePair::post_failed(std::string_view call, int error) noexcept {
  // siw's doorbell gives -1, and fails as soon as the stream has ended.
  stop(traits_.siw && error == -1 ? ended_by_peer() : call_error(call, domain_->nic().name(), error));
  engine().stop_failed();
}

inline void QueuePair::submit(Chain& chain) noexcept {
  ibv_send_wr* first = chain.take();
  if (native_ == nullptr) return sends_->flush();
  ibv_send_wr* refused = nullptr;
  if (const int error = ibv_post_send(native_, first, &refused)) post_failed("ibv_post_send", error);
}

inline bool QueuePair::is_plain(const rdma::SendRequest& request) const noexcept {
  if (engine().shared() || state_ != State::ready_to_send || type != rdma::QueuePairType::reliable ||
      traits_.expansion > 1 || request.local.size() != 1 || request.opcode > Opcode::read || reads_out_ == 0 ||
      request.fenced || request.solicited || request.immediate || sends_->full()) {
    return false;
  }
  const std::uint32_t most =
      request.inlined ? (request.opcode == Opcode::read ? 0 : limits.inline_size) : request_size_;
  return request.local.front().length - 1 < most;
}

rdma::Posted QueuePair::post_send(std::span<const rdma::SendRequest> requests) noexcept {
  if (requests.size() != 1 || !is_plain(requests.front())) return post_chain(requests);
  static constexpr std::array opcodes{IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};
  const rdma::SendRequest& request = requests.front();
  const rdma::Piece& only = request.local.front();
  ibv_sge piece{only.address, only.length, only.key};
  ibv_send_wr native;  // As in a chain, only what the device reads is written.
  native.wr_id = sends_->next_native_id();
  native.next = nullptr;
  native.sg_list = &piece;
  native.num_sge = 1;
  native.opcode = opcodes[static_cast<std::size_t>(request.opcode)];
  native.send_flags =
      (request.signalled ? unsigned{IBV_SEND_SIGNALED} : 0) | (request.inlined ? unsigned{IBV_SEND_INLINE} : 0);
  native.wr.rdma = {request.remote_address, request.remote_key};
  sends_->push(request.id, request.opcode, request.signalled).suspect = request.inlined ? ibv_sge{} : piece;
  ibv_send_wr* refused = nullptr;
  if (const int error = ibv_post_send(native_, &native, &refused)) post_failed("ibv_post_send", error);
  return {1, Errc::ok};
}

rdma::Posted QueuePair::post_chain(std::span<const rdma::SendRequest> requests) noexcept {
  const auto lock = engine().lock();
  if (state_ < State::ready_to_send) return {0, Errc::invalid_state};
  Chain chain;
  rdma::Posted posted;
  for (const rdma::SendRequest& request : requests) {
    if (chain.full()) submit(chain);
    const bool too_long = request.local.size() > limits.send_list_length && !sends_->full();
    posted.error = too_long ? Errc::invalid_argument : append(chain, request);
    if (posted.error != Errc::ok) break;
    ++posted.count;
  }
  if (!chain.empty()) submit(chain);
  return posted;
}

device::Submitted QueuePair::submit(std::span<const device::Step> steps, std::uint64_t first_id) noexcept {
  constexpr std::uint64_t bytes_per_report = 256 * 1024;
  const auto inlined = [this](const device::Step& step) {
    return step.opcode <= Opcode::write && step.size + step.prefix_size() <= inline_size;
  };
  std::uint32_t count = 0;
  const device::Step* last_to_report = nullptr;
  for (const device::Step& step : steps) {
    if (!inlined(step) && (step.flags.prefixed || !step.flags.registered)) break;
    if (!step.flags.prefixed) last_to_report = &step;
    ++count;
  }
  const auto lock = engine().lock();
  Chain chain;
  std::uint64_t bytes = 0;
  for (const device::Step& step : steps.first(count)) {
    if (chain.full()) submit(chain);
    bytes += step.size;
    const bool signalled =
        &step == last_to_report || bytes >= bytes_per_report || ++unreported_ >= limits.send_depth / 4;
    if (signalled) bytes = unreported_ = 0;
    const std::array pieces{
        rdma::Piece{address_of(&step.prefix), static_cast<std::uint32_t>(step.prefix_size()), 0},
        rdma::Piece{address_of(step.data), static_cast<std::uint32_t>(step.size), step.local_key}};
    rdma::SendRequest request{.id = first_id,
                              .opcode = step.opcode,
                              .signalled = signalled,
                              .inlined = inlined(step),
                              .fenced = step.flags.fenced,
                              .unconfirmed = step.flags.unconfirmed,
                              .local = pieces};
    first_id = id_after(first_id, 1);
    if (step.opcode != Opcode::send) {
      request.remote_key = step.remote_key;
      request.remote_address = step.remote_address;
    }
    if (step.opcode > Opcode::read) request.operand = step.operand;
    if (step.opcode == Opcode::compare_swap) request.compare = step.compare;
    const Errc error = append(chain, request);
    if (error == Errc::ok) continue;
    if (!chain.empty()) submit(chain);
    Entry& entry = sends_->push(request.id, step.opcode, true);
    entry.done = state_ != State::error;
    entry.status = error == Errc::unsupported ? peer_takes_no_reads : IBV_WC_LOC_QP_OP_ERR;
    stop(completion_error(domain_->nic().name(), entry.status, step.opcode));
    sends_->flush();
    engine().stop_failed();
  }
  if (!chain.empty()) submit(chain);
  return {0, count};
}

rdma::Posted QueuePair::post_receive(std::span<const rdma::ReceiveRequest> requests) noexcept {
  const auto lock = engine().lock();
  if (state_ == State::reset || shared_) return {0, Errc::invalid_state};
  return post_receives(
      requests, limits.receive_list_length, traits_, [&] { return receives_->full(); },
      [&](const rdma::ReceiveRequest& request, ibv_recv_wr& native) {
        native.wr_id = receives_->next_native_id();
        Entry& entry = receives_->push(request.id, Opcode::receive, true);
        if (traits_.vague_failures) entry.suspect = domain_->suspect_among(pieces_of(native));
      },
      [&](ibv_recv_wr* first, rdma::Posted& /*posted*/) {
        if (native_ == nullptr) return receives_->flush();
        ibv_recv_wr* refused = nullptr;
        if (const int error = ibv_post_recv(native_, first, &refused)) post_failed("ibv_post_recv", error);
      });
}

}  // namespace yonder::verbs
