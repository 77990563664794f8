#include "soft/iwarp/wire.hpp"

#include "base/errors.hpp"
#include "base/log.hpp"
#include "soft/iwarp/lingering_close.hpp"
#include "soft/setup/socket.hpp"

namespace yonder::soft::iwarp {
namespace {

/// The bytes read and sent in one call, so that other connections get their turn.
constexpr std::size_t most_read = 512 << 10;
constexpr std::size_t most_sent = 2 << 20;
constexpr std::size_t most_beside_messages = 60 << 10;
/// Requests of this size, behind this many that are unfinished, are a stream.
constexpr std::uint32_t least_streamed = 4 << 10;
constexpr std::uint64_t least_backlog = 2;
/// A longer Send goes to the kernel from where it is, if it may.
constexpr std::uint64_t most_copied_send = 8 << 10;
constexpr std::uint64_t most_copied_streamed = 32 << 10;
/// In rough nanoseconds. A patient `receive` waits until this long after the reactor's last turn.
constexpr std::uint64_t longest_without_turn = 60'000;
constexpr std::uint64_t longest_silence = 1'000'000'000;
constexpr std::chrono::seconds patience_for_sends{10};
constexpr std::chrono::seconds patience_for_terminate{1};

}  // namespace

Wire::Wire(QueuePair& pair, std::unique_ptr<Stream> stream, const Terms& terms)
    : soft::Wire(pair.reactor()),
      pair_(pair),
      stream_(std::move(stream)),
      rdmap_(terms, *this, pair.sends(), pair.memory(), pair.stream()) {
  served = &rdmap_.served();
  rdmap_.set_segment_size(stream_->segment_size());
  encrypted = stream_->encrypts();
  stream_->restart_traffic();
  watch(stream_->descriptor(), EPOLLIN);
  readable_ = stream_->holds_input();
  if (readable_) activate();
  output_pending_ = terms.initiator;
  if (!terms.initiator) return;
  if (terms.ready_by.write) reactor_.set_timer(ready_timer_, ready_interval_);
  // The ready message goes now: the peer cannot send before it, and this side may not poll for a while.
  if (!rdmap_.unsent().empty()) write();
  activate();
}

/// siw sends its MPA reply before it watches the socket, and reads what came in between only when more comes.
void Wire::repeat_ready_message() noexcept {
  if (soft_peer_ || !stream_ || stream_->traffic().received > 0) return;
  rdmap_.frame_empty_write();
  transmit();
  ready_interval_ *= 4;
  if (ready_interval_ < std::chrono::seconds(2)) reactor_.set_timer(ready_timer_, ready_interval_);
}

void Wire::assume_soft_peer() noexcept {
  soft_peer_ = true;
  rdmap_.set_segment_size(0);
}

device::Traffic Wire::traffic() const noexcept {
  device::Traffic traffic = stream_->traffic();
  traffic.more_to_send = congested_ || output_pending_;
  return traffic;
}

void Wire::on_ready(std::uint32_t events) noexcept {
  if ((events & EPOLLOUT) != 0) {
    congested_ = false;
    output_pending_ = true;
    reactor_.expect_work();
    update_watch();
  }
  if ((events & ~EPOLLOUT) != 0) {
    readable_ = true;
    reactor_.note_input(*this);
    if (rdmap_.awaits_receive() && (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0) {
      // All that the peer sent is in the socket now, and the event would repeat until it is read.
      hung_up_ = true;
      unwatch();
    }
  }
  activate();
  poll();
}

bool Wire::poll() noexcept {
  sent_this_turn_ = false;
  if (holds_response_) {
    if (piggyback_.expects_reply(reactor_.now())) return true;
    release_response();
  }
  const bool sole_input = reactor_.is_sole_input(*this);
  if (busy_polls() && !sole_input) count_sole_inputs(0);
  bool worked = output_pending_ && transmit();
  if (polls_to_skip_ > 0) return --polls_to_skip_, true;
  if (pair_.ready() && !rdmap_.awaits_receive() && (readable_ || undecoded_ || sole_input) && receive()) {
    worked = true;
    after_input();
    if (!busy_polls()) count_sole_inputs(sole_input ? sole_inputs_ + 1 : 0);
  }
  // Sends that wait for a receive are still delivered, unless a request of ours would wait with them.
  if ((hung_up_ || send_failed_) && rdmap_.awaits_receive() && !expects_receives_)
    pair_.sends().empty() ? pair_.on_end_behind_send() : on_hang_up(0);
  return worked;
}

void Wire::flush() noexcept {
  sent_this_turn_ = false;
  if (output_pending_) transmit();
}

bool Wire::park() noexcept {
  rdmap_.trim();
  release_response();
  polls_to_skip_ = 0;
  count_sole_inputs(0);
  sent_this_turn_ = false;
  return !(output_pending_ || readable_ || undecoded_ || hung_up_ || send_failed_) || !poll();
}

void Wire::count_sole_inputs(unsigned count) noexcept {
  sole_inputs_ = count;
  update_watch();
}

void Wire::update_watch() noexcept {
  const std::uint32_t input = rdmap_.awaits_receive() ? EPOLLRDHUP : busy_polls() ? 0U : EPOLLIN;
  if (!rewatch_or_leave(input | (congested_ ? EPOLLOUT : 0U))) [[unlikely]]
    pair_.stop(system_error("cannot watch the socket"));
}

void Wire::on_receive_posted() noexcept {
  rdmap_.resume();
  readable_ = undecoded_ = true;
  update_watch();
  activate();
}

void Wire::on_stream_read() noexcept {
  activate();
  polls_to_skip_ = 0;
  if (deferring_ && receive()) after_input();
}

bool Wire::receive() noexcept {
  std::size_t total = 0;
  const std::size_t budget = delays_others() ? most_beside_messages : most_read;
  const bool undecoded = std::exchange(undecoded_, false);
  readable_ = true;
  for (std::size_t size = 1; size > 0 && rdmap_.decoder().decode() && readable_ && total < budget; total += size) {
    size = read();
  }
  undecoded_ = deferring_ = rdmap_.end_input();
  if (total >= most_beside_messages) note_stream();
  if (rdmap_.awaits_receive()) update_watch();
  return total > 0 || undecoded || deferring_;
}

/// Reads once into the decoder, and returns how much.
inline std::size_t Wire::read() noexcept {
  const auto [direct, gathered] = rdmap_.decoder().space();
  if (!pair_.ready()) return 0;
  const ssize_t result = stream_->read(direct, gathered);
  if (result <= 0) {
    readable_ = false;
    if (result == 0 || errno != EAGAIN || send_failed_) on_hang_up(result == 0 ? 0 : errno);
    if (encrypted && pair_.ready() && stream_->read_advanced() && show_life()) output_pending_ = true;
    return 0;
  }
  const auto size = static_cast<std::size_t>(result);
  rdmap_.decoder().received(size);
  // After a hang-up no event comes, so only the end of the stream ends the reading.
  readable_ = size == direct.size() + gathered.size() || hung_up_ || send_failed_;
  return size;
}

/// Behind a proxy that buffers, the peer cannot tell from TCP that a long transfer is still arriving here. Returns
/// whether it has framed something to say so.
inline bool Wire::show_life() noexcept {
  if (!soft_peer_) return false;
  if (silent_since_ == 0) silent_since_ = reactor_.now();
  if (reactor_.now() - silent_since_ < longest_silence) return false;
  rdmap_.frame_empty_write();
  return true;
}

inline void Wire::after_input() noexcept {
  if (!rdmap_.decoder().between_frames() && pair_.ready()) show_life();
  if (!rdmap_.has_output()) return;
  const bool may_piggyback = soft_peer_ && reactor_.has_standby() && rdmap_.owes_only_a_proof();
  transmit(may_piggyback && piggyback_.pays());
  if (may_piggyback) piggyback_.on_response(rough_nanoseconds());
}

/// Returns whether there is anything to see, for the caller or for a poll.
inline bool Wire::await_frame(bool patient) noexcept {
  if (!rdmap_.decoder().awaits_small_frame()) return true;
  patient = patient && busy_polls() && reactor_.is_only_active(*this);
  if (patient) {
    flush();
    release_response();
  }
  while (!output_pending_ && !congested_ && !send_failed_ && pair_.ready() &&
         (readable_ || (patient && rough_nanoseconds() - reactor_.now() < longest_without_turn))) {
    if (read() > 0) return undecoded_ = true;
  }
  return false;
}

device::Received Wire::receive(device::Prefix mask, std::byte* into, std::size_t room, bool patient) noexcept {
  using Status = device::Received::Status;
  const BiasedLock::Guard guard(reactor_.lock());
  polls_to_skip_ = 0;
  if (!pair_.ready() || !pair_.receives_polled() || rdmap_.awaits_receive() || deferring_ || hung_up_ ||
      send_failed_)
    return {};
  activate();
  if (!await_frame(patient)) return {Status::nothing_yet};
  const std::optional<Bytes> payload = rdmap_.peek_send();
  if (!payload || payload->size() < sizeof(device::Prefix)) return {};
  device::Prefix prefix = 0;
  std::memcpy(&prefix, payload->data(), sizeof(prefix));
  const Bytes rest = payload->subspan(sizeof(prefix));
  if ((prefix & mask) != 0) return {};
  if (rest.size() > room) return {Status::too_long, prefix, rest.size()};
  copy_bytes(into, rest.data(), rest.size());
  rdmap_.skip_send(*payload);
  undecoded_ = !rdmap_.decoder().between_frames();
  polls_to_skip_ = undecoded_ ? 2 : 0;
  return {Status::done, prefix, rest.size()};
}

void Wire::on_sends_posted() noexcept {
  activate();
  output_pending_ = true;
  piggyback_.on_posted();
  // Behind a backlog, a long request loses nothing by sharing the next turn's system call.
  const Requester& requester = rdmap_.requester();
  if (requester.in_flight() >= least_backlog && requester.next() != nullptr && reactor_.has_standby() &&
      requester.next()->local.length >= least_streamed) {
    return reactor_.expect_work();
  }
  // The first post of a turn goes at once, for latency. The others go together at its end.
  if (!reactor_.coalesces() || !std::exchange(sent_this_turn_, true)) transmit();
  if (output_pending_ || congested_ || !pair_.sends().empty()) reactor_.expect_work();
}

inline bool Wire::copy(const device::Step& step) noexcept {
  const auto attempt = [&] { return pair_.ready() && !congested_ && !send_failed_ && rdmap_.copy(step); };
  if (!attempt() && !(transmit() && attempt())) return false;
  return output_pending_ = true;
}

device::Submitted Wire::submit(std::span<const device::Step> steps, std::uint64_t first_id) noexcept {
  const BiasedLock::Guard guard(reactor_.lock());
  const auto is_for_copying = [&](std::size_t index) {
    const device::Step& step = steps[index];
    if (step.streamed()) return step.size <= most_copied_streamed;
    return step.opcode == rdma::Opcode::send && !(step.flags.registered && step.size > most_copied_send) &&
           !prefers_zero_copy(step, steps.size() - index);
  };
  std::uint32_t done = 0;
  while (done < steps.size() && pair_.sends().empty() && is_for_copying(done) && copy(steps[done])) ++done;
  const std::uint32_t posted = done < steps.size() ? pair_.post_steps(steps.subspan(done), first_id) : 0;
  if (done == 0 || posted > 0 || !pair_.ready()) return {done, posted};
  if (steps[done - 1].flags.deferrable && reactor_.coalesces()) {
    activate();
    reactor_.expect_work();
  } else {
    on_sends_posted();
  }
  return {done, posted};
}

void Wire::withdraw(std::uint64_t id, const device::MakeCopy& copy) {
  const BiasedLock::Guard guard(reactor_.lock());
  if (pair_.ready()) rdmap_.withdraw(id, copy);
}

/// Frames what it can and writes once. Returns whether it did anything.
bool Wire::transmit(bool piggyback) noexcept {
  output_pending_ = false;
  if (congested_ || send_failed_ || !pair_.ready()) return false;
  // TCP's segment size grows with the peer's window, and shrinks with the path.
  if (!soft_peer_ && rdmap_.needs_segment_size()) rdmap_.set_segment_size(stream_->segment_size());
  if (!rdmap_.frame(delays_others() ? most_beside_messages : most_sent)) return !pair_.ready();
  write(piggyback);
  output_pending_ = !congested_ && rdmap_.has_output();
  return true;
}

inline void Wire::write(bool piggyback) noexcept {
  using Flush = Stream::Flush;
  holds_response_ = piggyback;
  silent_since_ = 0;
  const ssize_t result = stream_->write(rdmap_.unsent(), piggyback    ? Flush::later
                                                         : soft_peer_ ? Flush::now
                                                                      : Flush::as_record);
  if (result < 0 && errno != EAGAIN) {
    // A Terminate may still be waiting to be read.
    send_failed_ = readable_ = true;
    return activate();
  }
  const auto size = static_cast<std::size_t>(std::max<ssize_t>(result, 0));
  if (size >= most_beside_messages) note_stream();
  congested_ = !rdmap_.on_sent(size);
  if (congested_) update_watch();
}

void Wire::release_response() noexcept {
  if (std::exchange(holds_response_, false)) stream_->flush();
}

void Wire::on_hang_up(int error) noexcept {
  send_failed_ = input_ended_ = true;
  if (error != 0 && error != EAGAIN) return pair_.stop(stream_->explain(error));
  if (rdmap_.decoder().between_frames() && error == 0) return pair_.stop({Errc::closed, "the peer disconnected"});
  pair_.stop({Errc::peer_lost, "the peer died or dropped the connection in the middle of a transfer"});
}

bool Wire::close() noexcept {
  unwatch();
  release_response();
  std::unique_ptr<Stream> stream = std::move(stream_);
  if (!stream || input_ended_) return true;
  try {
    auto bytes = rdmap_.last_bytes();
    if (!bytes && pair_.insists_on_disconnects) reset_if_backed_up(stream->descriptor());
    if (!bytes) return true;
    lingering_pair_.reset(&pair_, [](QueuePair*) {});
    return LingeringClose::begin(
        std::make_unique<LingeringClose>(lingering_pair_, std::move(stream), std::move(*bytes),
                                         rdmap_.has_refused() ? patience_for_terminate : patience_for_sends));
  } catch (...) {
    log::write(log::Area::iwarp, log::Level::warn, "cannot send the last bytes: {}", current_error().what());
    return true;
  }
}

}  // namespace yonder::soft::iwarp
