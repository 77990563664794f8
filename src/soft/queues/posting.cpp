// A queue pair's requests, from their post to their completion.
#include "soft/queues/queue_pair.hpp"

namespace yonder::soft {
namespace {

using rdma::Opcode;
using rdma::Piece;

/// A NIC drops an unreliable message that finds no receive. The soft device reads many at a time, and later than
/// they arrive, so it first gives the application this long to post more.
constexpr std::chrono::milliseconds unreliable_receive_wait{50};

/// Within a run of steps, one is signalled after this many bytes, so that entries come free as it goes.
constexpr std::uint64_t bytes_per_signal = 256 << 10;

Errc store_inlined(std::span<const Piece> pieces, std::uint32_t limit, std::byte* storage,
                   PieceList& list) noexcept {
  std::byte* bytes = storage + sizeof(Piece);
  std::uint32_t length = 0;
  for (const Piece& piece : pieces) {
    if (piece.length > limit - length) return Errc::message_too_large;
    copy_bytes(bytes + length, pointer_to(piece.address), piece.length);
    length += piece.length;
  }
  list = {new (storage) Piece{address_of(bytes), length, 0}, 1, length, true};
  return Errc::ok;
}

}  // namespace

void QueuePair::flush(std::optional<std::uint64_t> culprit, Errc status) noexcept {
  for (; !sends_.empty(); sends_.pop()) {
    const Work& work = sends_.front();
    complete(send_completions_,
             completion(work.id, 0, sends_.head() == culprit ? status : Errc::flushed, work.opcode));
  }
  while (!receives_.empty()) complete_receive(0, Errc::flushed);
}

void QueuePair::retire(std::uint64_t released, std::uint64_t proved) noexcept {
  for (; sends_.head() < released; sends_.pop()) {
    const Work& work = sends_.front();
    if (work.needs_proof && sends_.head() >= proved) return;
    if (work.signalled) complete(send_completions_, completion(work.id, work.local.length, Errc::ok, work.opcode));
  }
}

Errc QueuePair::enqueue(const rdma::SendRequest& request) noexcept {
  if (!send_completions_.has_room(sends_.size())) return Errc::queue_full;
  const bool carries_bytes = request.opcode == Opcode::send || request.opcode == Opcode::write;
  if (request.opcode > Opcode::compare_swap || (!carries_bytes && (request.inlined || request.immediate)))
    return Errc::invalid_argument;

  Work& work = sends_[sends_.tail()];
  std::byte* storage = &send_lists_[sends_.place(sends_.tail()) * send_list_stride_];
  const Errc stored = request.inlined ? store_inlined(request.local, limits.inline_size, storage, work.local)
                                      : store_list(request.local, limits.send_list_length, storage, work.local);
  if (stored != Errc::ok) return stored;
  if (is_atomic(request.opcode) && (work.local.count != 1 || work.local.length != 8)) return Errc::invalid_argument;
  work.id = request.id;
  work.remote_address = request.remote_address;
  work.operand = request.operand;
  work.compare = request.compare;
  work.remote_key = request.remote_key;
  work.opcode = request.opcode;
  work.signalled = request.signalled;
  work.fenced = request.fenced;
  work.needs_proof = !carries_bytes || (request.opcode == Opcode::write && !request.unconfirmed);
  work.has_immediate = request.immediate.has_value();
  if (work.has_immediate) [[unlikely]]
    work.immediate = *request.immediate;
  work.solicited = request.solicited && (request.opcode == Opcode::send || work.has_immediate);
  sends_.push();
  return Errc::ok;
}

rdma::Posted QueuePair::post_send(std::span<const rdma::SendRequest> requests) noexcept {
  const BiasedLock::Guard guard(lock_);
  if (!plain_) [[unlikely]]
    return post_with_care(requests);
  rdma::Posted posted;
  while (posted.count < requests.size() && (posted.error = enqueue(requests[posted.count])) == Errc::ok) {
    ++posted.count;
  }
  wire_->on_sends_posted();
  return posted;
}

rdma::Posted QueuePair::post_with_care(std::span<const rdma::SendRequest> requests) noexcept {
  const std::uint64_t first = sends_.tail();
  rdma::Posted posted;
  for (const rdma::SendRequest& request : requests) {
    if ((posted.error = vet(request)) != Errc::ok || (posted.error = enqueue(request)) != Errc::ok) break;
    ++posted.count;
  }
  dispatch(first);
  return posted;
}

rdma::Posted QueuePair::post_receive(std::span<const rdma::ReceiveRequest> requests) noexcept {
  const BiasedLock::Guard guard(lock_);
  if (state_ == State::idle && !link_ && by_hand_.phase == rdma::QueuePairState::reset) [[unlikely]]
    return {0, Errc::invalid_state};
  rdma::Posted posted;
  for (const rdma::ReceiveRequest& request : requests) {
    // With a shared queue the depth is 0, so there is never room.
    posted.error = receive_completions_.has_room(receives_.size()) ? receives_.add(request)
                   : shared_receives_                              ? Errc::invalid_state
                                                                   : Errc::queue_full;
    if (posted.error != Errc::ok) [[unlikely]]
      break;
    ++posted.count;
  }
  if (state_ > State::ready) [[unlikely]] {
    flush({}, Errc::flushed);
  } else if (waiting_ != Waiting::no && !receives_.empty()) [[unlikely]] {
    end_waiting();
    wire_->on_receive_posted();
  }
  return posted;
}

device::DataPath* QueuePair::data_path() noexcept {
  const BiasedLock::Guard guard(lock_);
  wire_->inline_size = limits.inline_size;
  return wire_.get();
}

std::uint32_t QueuePair::post_steps(std::span<const device::Step> steps, std::uint64_t first_id) noexcept {
  const std::uint64_t first = sends_.tail();
  std::uint64_t unsignalled_bytes = 0;
  for (const device::Step& step : steps) {
    const auto length = static_cast<std::uint32_t>(step.prefix_size() + step.size);
    const bool inlined = step.opcode <= Opcode::write && length <= limits.inline_size;
    if (!inlined && !step.flags.registered) break;
    send_completions_.has_room(sends_.size());  // It has, but this frees the entries that have been polled.

    std::byte* storage = &send_lists_[sends_.place(sends_.tail()) * send_list_stride_];
    const Piece payload{address_of(step.data), static_cast<std::uint32_t>(step.size), step.local_key};
    Work& work = sends_[sends_.tail()];
    if (inlined) {
      const std::array pieces{Piece{address_of(&step.prefix), length - payload.length, 0}, payload};
      store_inlined(pieces, length, storage, work.local);
    } else if (step.flags.prefixed) {
      std::byte* prefix = storage + 2 * sizeof(Piece);
      std::memcpy(prefix, &step.prefix, sizeof(step.prefix));
      work.local = {new (storage) Piece[]{{address_of(prefix), sizeof(step.prefix), 0}, payload}, 2, length, false,
                    true};
    } else {
      work.local = {new (storage) Piece(payload), 1, length, false};
    }
    work.id = device::DataPath::id_after(first_id, sends_.tail() - first);
    work.opcode = step.opcode;
    work.remote_key = step.remote_key;
    if (step.opcode != Opcode::send) work.remote_address = step.remote_address;
    if (is_atomic(step.opcode)) {
      work.operand = step.operand;
      work.compare = step.compare;
    }
    work.signalled = (unsignalled_bytes += length) >= bytes_per_signal;
    if (work.signalled) unsignalled_bytes = 0;
    work.fenced = step.flags.fenced;
    work.needs_proof = step.opcode != Opcode::send && !step.flags.unconfirmed;
    work.has_immediate = work.solicited = false;
    sends_.push();
  }
  const auto count = static_cast<std::uint32_t>(sends_.tail() - first);
  if (count == 0) return 0;
  sends_[sends_.tail() - 1].signalled = true;
  plain_ ? wire_->on_sends_posted() : dispatch(first);
  return count;
}

Receive* QueuePair::look_further() noexcept {
  if (shared_receives_ && shared_receives_->hand_over(*this, receives_)) return &receives_.front();
  if (waiting_ != Waiting::no) return nullptr;
  waiting_ = Waiting::for_receive;
  if (receive_wait_ || type != rdma::QueuePairType::reliable) {
    reactor_->set_timer(timer_, receive_wait_.value_or(unreliable_receive_wait));
  }
  return nullptr;
}

void QueuePair::end_waiting() noexcept {
  waiting_ = Waiting::no;
  timer_.cancel();
  Hook<SharedReceiveQueue>::unlink();
}

void QueuePair::on_shared_receive_posted() noexcept {
  // One that has been dropping has no message to take it for.
  if (waiting_ == Waiting::for_receive) shared_receives_->hand_over(*this, receives_);
  end_waiting();
  wire_->on_receive_posted();
}

void QueuePair::complete_marked_receive(std::uint32_t length, Errc status) noexcept {
  const Marks marks = *std::exchange(marks_, {});
  rdma::Completion done =
      completion(receives_.front().id, length, status, marks.notice ? Opcode::notice : Opcode::receive);
  done.immediate = marks.immediate.value_or(0);
  done.has_immediate = marks.immediate.has_value();
  done.sender_number = marks.sender_number.value_or(0);
  done.has_header = marks.sender_number.has_value();
  complete(receive_completions_, done, marks.solicited);
  receives_.pop();
}

}  // namespace yonder::soft
