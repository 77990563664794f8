#include "soft/iwarp/wire.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/errors.hpp"
#include "base/log.hpp"
#include "soft/iwarp/farewell.hpp"
#include "soft/setup/socket.hpp"

namespace yonder::soft::iwarp {
namespace {

/// The bytes read and sent in one call, so that other connections get their turn.
constexpr std::size_t most_read = 512 << 10;
constexpr std::size_t most_sent = 2 << 20;
constexpr std::size_t most_in_a_hurry = 60 << 10;
/// Requests of this size, behind this many that are unfinished, are a stream.
constexpr std::uint32_t least_streamed = 4 << 10;
constexpr std::uint64_t least_backlog = 2;
constexpr std::chrono::seconds patience_for_sends{10};
constexpr std::chrono::seconds patience_for_terminate{1};

std::size_t tcp_segment_size(const Descriptor& socket) noexcept {
  int size = 0;
  socklen_t length = sizeof(size);
  getsockopt(socket.get(), IPPROTO_TCP, TCP_MAXSEG, &size, &length);
  return static_cast<std::size_t>(size);
}

}  // namespace

Wire::Wire(QueuePair& pair, Descriptor socket, const Terms& terms)
    : soft::Wire(pair.reactor()),
      pair_(pair),
      socket_(std::move(socket)),
      terms_(terms),
      decoder_(*this, terms.crc),
      encoder_(terms.crc),
      may_send_(terms.initiator),
      questions_(terms.reads_out),
      answers_(terms.reads_in) {
  encoder_.set_segment_size(tcp_segment_size(socket_));
  watch(socket_, EPOLLIN);
  if (!terms.initiator) return;
  if (terms.ready_by.read) {
    frame_probe();
  } else if (terms.ready_by.write) {
    frame_empty_write();
    reactor_.set_timer(nudge_timer_, nudge_pause_);
  }
  // Sent now: the peer cannot speak before it, and this side may not poll for a while.
  if (!encoder_.empty()) send_list();
  dirty_ = true;
  activate();
}

void Wire::frame_empty_write() noexcept {
  const Segment empty{.verb = Verb::write, .key = sink_key};
  encoder_.stage(empty);
  encoder_.seal(empty);
}

/// siw sends its MPA reply before it watches the socket, and reads what came in between only when more comes.
void Wire::nudge() noexcept {
  const bool answered = soft_peer_ || proved_ > 0 || received_ != decltype(received_){};
  if (answered || !pair_.ready()) return;
  if (sending_ == Sending::nothing && encoder_.empty()) {
    frame_empty_write();
    transmit();
  }
  nudge_pause_ *= 4;
  if (nudge_pause_ < std::chrono::seconds(2)) reactor_.set_timer(nudge_timer_, nudge_pause_);
}

/// Behind a proxy that buffers, the peer cannot tell from TCP that a long transfer is still arriving here.
void Wire::show_life() noexcept {
  if (std::exchange(written_when_silent_, bytes_written_) != bytes_written_) silent_since_ = reactor_.now();
  if (reactor_.now() - silent_since_ < 1'000'000'000 || sending_ != Sending::nothing || !encoder_.empty()) return;
  frame_empty_write();
  dirty_ = true;
}

device::Traffic Wire::traffic() const noexcept {
  int unread = 0;
  int unacknowledged = 0;
  tcp_info info{};
  socklen_t length = sizeof(info);
  ioctl(socket_.get(), SIOCINQ, &unread);
  ioctl(socket_.get(), SIOCOUTQ, &unacknowledged);
  getsockopt(socket_.get(), IPPROTO_TCP, TCP_INFO, &info, &length);
  return {bytes_read_ + static_cast<std::uint64_t>(unread), bytes_written_,
          bytes_written_ - std::min(bytes_written_, static_cast<std::uint64_t>(unacknowledged)),
          std::chrono::microseconds(info.tcpi_rtt)};
}

Wire::~Wire() {
  unwatch();
  if (farewell_ != nullptr) farewell_->forget_pair();
}

void Wire::on_ready(std::uint32_t events) noexcept {
  if ((events & EPOLLOUT) != 0) {
    congested_ = false;
    dirty_ = true;
    update_watch();
  }
  if ((events & ~EPOLLOUT) != 0) {
    readable_ = true;
    reactor_.note_input(*this);
    if (waiting_send_ && (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0) {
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
  if (holds_proof_) {
    if (habit_.expects_reply(reactor_.now())) return true;
    release_proof();
  }
  if (muted() && !reactor_.is_sole_talker(*this)) unmute();
  bool worked = dirty_ && transmit();
  if (polls_to_skip_ > 0) return --polls_to_skip_, true;
  if (pair_.ready() && !waiting_send_ && (readable_ || resumed_ || reactor_.is_sole_talker(*this)) && receive()) {
    worked = true;
    if (soft_peer_ && !decoder_.between_frames()) show_life();
    if (dirty_) after_input();
    count_lone_input();
  }
  // Sends that wait for a receive are still delivered, unless a request of ours would wait with them.
  if ((hung_up_ || send_failed_) && waiting_send_ && !expects_receives_ && !pair_.sends().empty()) [[unlikely]]
    on_hang_up(0);
  return worked;
}

bool Wire::owes_only_a_proof() const noexcept {
  return answers_.size() == 1 && answers_.front().length == 0 && !answers_.front().atomic && encoder_.empty() &&
         issued_ == pair_.sends().tail() && unproved_weight_ == 0;
}

void Wire::after_input() noexcept {
  if (!soft_peer_ || !reactor_.has_standby() || !owes_only_a_proof()) {
    transmit();
    return;
  }
  transmit(habit_.would_hold());
  habit_.on_asked(rough_nanoseconds());
}

/// Setting the option sends what waits, even if it is set already (tcp(7)).
void Wire::release_proof() noexcept {
  if (std::exchange(holds_proof_, false)) set_option(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
}

void Wire::flush() noexcept {
  sent_this_turn_ = false;
  if (dirty_) transmit();
}

bool Wire::park() noexcept {
  release_proof();
  polls_to_skip_ = 0;
  unmute();
  sent_this_turn_ = false;
  return !(dirty_ || readable_ || resumed_ || hung_up_ || send_failed_) || !poll();
}

/// The wire is busy with earlier requests, so the latest loses nothing by sharing the next turn's system call.
bool Wire::joins_a_stream() const noexcept {
  const RingQueue<Work>& sends = pair_.sends();
  return issued_ - sends.head() >= least_backlog && issued_ != sends.tail() && reactor_.has_standby() &&
         sends[issued_].local.length >= least_streamed;
}

void Wire::on_sends_posted() noexcept {
  activate();
  dirty_ = true;
  habit_.on_posted();
  if (joins_a_stream()) return;
  // The first post of a turn goes at once, for latency. The others go together at its end.
  if (!reactor_.coalesces() || !std::exchange(sent_this_turn_, true)) transmit();
}

void Wire::on_receive_posted() noexcept {
  waiting_send_.reset();
  readable_ = resumed_ = true;
  update_watch();
  activate();
}

void Wire::on_receive_overdue() noexcept { refuse(Fault::no_receive, waiting_send_); }

void Wire::update_watch() noexcept {
  const std::uint32_t input = muted() ? 0U : EPOLLIN;
  if (rewatch_or_leave((waiting_send_ ? EPOLLRDHUP : input) | (congested_ ? EPOLLOUT : 0U))) [[likely]]
    return;
  pair_.stop(system_error("cannot watch the socket"));
}

void Wire::count_lone_input() noexcept {
  if (muted()) return;
  lone_inputs_ = reactor_.is_sole_talker(*this) ? lone_inputs_ + 1 : 0;
  update_watch();
}

void Wire::unmute() noexcept {
  lone_inputs_ = 0;
  update_watch();
}

bool Wire::receive() noexcept {
  std::size_t total = 0;
  const std::size_t budget = must_hurry() ? most_in_a_hurry : most_read;
  const bool resumed = std::exchange(resumed_, false);
  // After a hang-up no event comes, so only the end of the stream ends the reading.
  for (readable_ = true; decoder_.decode() && readable_ && total < budget;) {
    const auto [direct, gathered] = decoder_.space();
    if (!pair_.ready()) break;
    std::array<iovec, 2> parts{{{direct.data(), direct.size()}, {gathered.data(), gathered.size()}}};
    msghdr message{nullptr, 0, parts.data(), parts.size(), nullptr, 0, 0};
    const ssize_t size = direct.empty() ? recv(socket_.get(), gathered.data(), gathered.size(), MSG_DONTWAIT)
                                        : recvmsg(socket_.get(), &message, MSG_DONTWAIT);
    if (size <= 0) {
      readable_ = false;
      if (size == 0 || errno != EAGAIN || send_failed_) on_hang_up(size == 0 ? 0 : errno);
      break;
    }
    const auto got = static_cast<std::size_t>(size);
    decoder_.received(got);
    total += got;
    readable_ = got == direct.size() + gathered.size() || hung_up_ || send_failed_;
  }
  bytes_read_ += total;
  if (total >= most_in_a_hurry) note_stream();
  if (waiting_send_) update_watch();
  return total > 0 || resumed;
}

/// Sends one list, and returns whether it did anything.
bool Wire::transmit(bool cork) noexcept {
  if (congested_ || !may_send_ || send_failed_ || !pair_.ready()) {
    dirty_ = false;
    return false;
  }
  if (encoder_.empty()) {
    // TCP's segment size grows with the peer's window, and shrinks with the path.
    const bool large = issued_ != pair_.sends().tail() ? pair_.sends()[issued_].local.length > 512
                                                       : !answers_.empty() && answers_.front().length > 512;
    if (soft_peer_ || large) encoder_.set_segment_size(soft_peer_ ? 0 : tcp_segment_size(socket_));
  }
  encoder_.set_most_bytes(must_hurry() ? most_in_a_hurry : most_sent);
  fill();
  if (!pair_.ready()) return true;
  if (encoder_.empty()) return dirty_ = false;
  if (!encoder_.intact()) {
    // Part of a frame may have left, so not even a Terminate can follow.
    pair_.stop({Errc::local_access, "memory was revoked or released while it was being sent"});
  } else if (send_list(cork)) {
    released_ = issued_;
    pair_.retire(released_, proved_);
  }
  dirty_ = issued_ != pair_.sends().tail() || !answers_.empty() || unproved_weight_ > 0;
  return true;
}

/// Returns whether the kernel took all of it.
bool Wire::send_list(bool cork) noexcept {
  holds_proof_ = cork;
  const std::span<iovec> parts = encoder_.unsent();
  const int flags = MSG_NOSIGNAL | MSG_DONTWAIT | (soft_peer_ ? 0 : MSG_EOR) | (cork ? MSG_MORE : 0);
  const msghdr message{nullptr, 0, parts.data(), parts.size(), nullptr, 0, 0};
  const ssize_t size = parts.size() == 1 ? ::send(socket_.get(), parts[0].iov_base, parts[0].iov_len, flags)
                                         : sendmsg(socket_.get(), &message, flags);
  if (size < 0 && errno != EAGAIN) {
    // The peer's last words, a Terminate perhaps, may still be waiting to be read.
    send_failed_ = readable_ = true;
    activate();
    return false;
  }
  if (size > 0) {
    encoder_.consume(static_cast<std::size_t>(size));
    bytes_written_ += static_cast<std::size_t>(size);
  }
  if (std::cmp_greater_equal(size, most_in_a_hurry)) note_stream();
  if (encoder_.empty()) {
    holds_completed_ = false;
    return true;
  }
  congested_ = true;
  update_watch();
  return false;
}

void Wire::on_hang_up(int error) noexcept {
  send_failed_ = true;
  if (error != 0 && error != EAGAIN) return pair_.stop(system_error("the connection broke", error));
  if (decoder_.between_frames() && error == 0) return pair_.stop({Errc::closed, "the peer disconnected"});
  pair_.stop({Errc::peer_lost, "the peer died or dropped the connection in the middle of a transfer"});
}

bool Wire::refuse(Fault fault, std::optional<Segment> culprit, std::optional<ReadRequest> read) noexcept {
  terminate_ = {.fault = fault, .culprit = culprit, .read = read};
  pair_.stop(refused_here(fault));
  return false;
}

std::vector<std::byte> Wire::last_bytes() {
  std::vector<std::byte> bytes = encoder_.take_unsent();
  if (!terminate_) return bytes;
  std::array<std::byte, Terminate::longest> body{};
  const Segment segment = untagged(Verb::terminate, terminate_->encode(body.data()));
  copy_bytes(encoder_.stage(segment), body.data(), segment.length);
  encoder_.seal(segment);
  const std::vector<std::byte> frame = encoder_.take_unsent();
  bytes.insert(bytes.end(), frame.begin(), frame.end());
  return bytes;
}

bool Wire::close() noexcept {
  unwatch();
  release_proof();
  Descriptor socket = std::move(socket_);
  // With requests unfinished this is an abort, and the peer is owed nothing that has not left.
  const bool owed = terminate_ || holds_completed_ || pair_.sends().empty();
  if (!owed || send_failed_ || !encoder_.intact()) return true;
  try {
    return Farewell::begin(reactor_, std::move(socket), last_bytes(),
                           terminate_ ? patience_for_terminate : patience_for_sends, pair_, farewell_);
  } catch (...) {
    log::write(log::Area::iwarp, log::Level::warn, "cannot send the last bytes: {}", current_error().what());
    return true;
  }
}

}  // namespace yonder::soft::iwarp
