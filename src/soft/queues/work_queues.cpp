#include "soft/queues/work_queues.hpp"

namespace yonder::soft {
namespace {

using rdma::Opcode;
using rdma::Piece;

/// A NIC drops an unreliable message that finds no receive. The soft device reads many at a time, and later than
/// they arrive, so it first gives the application this long to post more.
constexpr std::chrono::milliseconds unreliable_receive_wait{50};
/// Long enough for a receiver that is only behind with posting.
constexpr std::chrono::seconds receive_wait_after_end{3};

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

WorkQueues::WorkQueues(std::shared_ptr<Reactor> reactor, const device::QueuePairSetup& setup)
    : reactor_(std::move(reactor)),
      sends_(setup.limits.send_depth),
      shared_receives_(std::static_pointer_cast<SharedReceiveQueue>(setup.shared_receives)),
      send_completions_(std::static_pointer_cast<CompletionQueue>(setup.sends), setup.limits.send_depth),
      receive_completions_(std::static_pointer_cast<CompletionQueue>(setup.receives), setup.limits.receive_depth),
      receives_(shared_receives_ ? 1 : setup.limits.receive_depth,
                shared_receives_ ? shared_receives_->limits.list_length : setup.limits.receive_list_length) {
  type = setup.options.type;
  limits = setup.limits;
  limits.inline_size = std::min(limits.inline_size, max_inline_size);
  send_list_stride_ =
      std::max(limits.send_list_length * sizeof(Piece), sizeof(Piece) + round_up(limits.inline_size, 8));
  send_lists_ = std::make_unique_for_overwrite<std::byte[]>(sends_.places() * send_list_stride_);
}

Errc WorkQueues::enqueue(const rdma::SendRequest& request) noexcept {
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

void WorkQueues::enqueue(std::span<const device::Step> steps, std::uint64_t first_id) noexcept {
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
  if (sends_.tail() != first) sends_[sends_.tail() - 1].signalled = true;
}

rdma::Posted WorkQueues::enqueue(std::span<const rdma::ReceiveRequest> requests) noexcept {
  rdma::Posted posted;
  for (const rdma::ReceiveRequest& request : requests) {
    // With a shared queue the depth is 0, so there is never room.
    posted.error = receive_completions_.has_room(receives_.size())
                       ? receives_.add(request, newest_receive_first_ && !receiving_)
                   : shared_receives_ ? Errc::invalid_state
                                      : Errc::queue_full;
    if (posted.error != Errc::ok) [[unlikely]]
      break;
    ++posted.count;
  }
  if (waiting_ != Waiting::no && !receives_.empty()) [[unlikely]] {
    end_waiting();
    wire_->on_receive_posted();
  }
  return posted;
}

void WorkQueues::retire(std::uint64_t released, std::uint64_t proved) noexcept {
  for (; sends_.head() < released; sends_.pop()) {
    const Work& work = sends_.front();
    if (work.needs_proof && sends_.head() >= proved) return;
    if (work.signalled) complete(send_completions_, completion(work.id, work.local.length, Errc::ok, work.opcode));
  }
}

void WorkQueues::flush(std::optional<std::uint64_t> culprit, Errc status, std::uint16_t native) noexcept {
  for (; !sends_.empty(); sends_.pop()) {
    const Work& work = sends_.front();
    rdma::Completion failed = completion(work.id, 0, Errc::flushed, work.opcode);
    if (sends_.head() == culprit) {
      failed.status = status;
      failed.native = native;
    }
    complete(send_completions_, failed);
  }
  while (!receives_.empty()) complete_receive(0, Errc::flushed);
}

void WorkQueues::clear() noexcept {
  sends_.rewind();
  // A receive that came from a shared queue must still complete.
  if (!shared_receives_) receives_.rewind();
  overrun_timer_.cancel();
}

Receive* WorkQueues::take_shared_or_wait() noexcept {
  if (shared_receives_ && shared_receives_->hand_over(*this, receives_)) return &receives_.front();
  if (waiting_ != Waiting::no) return nullptr;
  waiting_ = Waiting::for_receive;
  if (receive_wait_ || type != rdma::QueuePairType::reliable) {
    reactor_->set_timer(receive_timer_, receive_wait_.value_or(unreliable_receive_wait));
  }
  return nullptr;
}

void WorkQueues::on_end_behind_send() noexcept {
  if (insists_on_disconnects && waiting_ == Waiting::for_receive && !receive_timer_.pending())
    reactor_->set_timer(receive_timer_, receive_wait_after_end);
}

void WorkQueues::on_receive_timeout() noexcept {
  if (type == rdma::QueuePairType::reliable) return wire_->on_receive_overdue();
  waiting_ = Waiting::timed_out;
  wire_->on_receive_posted();
}

void WorkQueues::end_waiting() noexcept {
  waiting_ = Waiting::no;
  receive_timer_.cancel();
  Hook<SharedReceiveQueue>::unlink();
}

void WorkQueues::abandon_message() noexcept {
  marks_.reset();
  end_waiting();
}

void WorkQueues::on_shared_receive_posted() noexcept {
  // After a time-out the message was dropped, so nothing needs the receive yet.
  if (waiting_ == Waiting::for_receive) shared_receives_->hand_over(*this, receives_);
  end_waiting();
  wire_->on_receive_posted();
}

void WorkQueues::complete_marked_receive(std::uint32_t length, Errc status) noexcept {
  const Marks marks = *std::exchange(marks_, {});
  rdma::Completion done =
      completion(receives_.front().id, length, status, marks.notice ? Opcode::notice : Opcode::receive);
  if (marks.invalidated != 0 && status == Errc::ok) invalidate_for_peer(marks.invalidated);
  done.immediate = marks.immediate.value_or(marks.invalidated);
  done.has_immediate = marks.immediate.has_value();
  done.sender_number = marks.sender_number.value_or(0);
  done.has_header = marks.sender_number.has_value();
  // RoCE has no service levels, and its NICs put the type of a datagram's packet in that field.
  constexpr std::uint8_t udp_over_ipv6 = 0x9;
  constexpr std::uint8_t udp_over_ipv4 = 0xa;
  if (done.has_header) done.service_level = marks.over_ipv6 ? udp_over_ipv6 : udp_over_ipv4;
  complete(receive_completions_, done, marks.solicited);
  receives_.pop();
}

}  // namespace yonder::soft
