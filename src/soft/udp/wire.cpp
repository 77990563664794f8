#include "soft/udp/wire.hpp"

#include "base/errors.hpp"
#include "soft/udp/sockets.hpp"

namespace yonder::soft::udp {
namespace {

/// Enough to pay for the two system calls that begin and end streaming.
constexpr std::size_t packets_of_a_stream = 64;

}  // namespace

Wire::Wire(ManualQueuePair& pair, Egress egress, Descriptor socket)
    : soft::Wire(pair.reactor()),
      pair_(pair),
      egress_(std::move(egress)),
      receiver_(pair, egress_.gid),
      sender_(pair, egress_, socket) {
  sockets_.emplace_back(*this, std::move(socket), std::nullopt);
}

void Wire::open() noexcept {
  for (Socket& socket : sockets_) socket.drain();
}

bool Wire::close() noexcept {
  receiver_.discard();
  on_receive_posted();
  return true;
}

void Wire::attach(const rdma::Gid& group) {
  if (std::ranges::find(sockets_, group, &Socket::group) != sockets_.end()) return;
  sockets_.emplace_back(*this, open_group_socket(egress_, group), group);
}

void Wire::detach(const rdma::Gid& group) {
  const auto found = std::ranges::find(sockets_, group, &Socket::group);
  if (found == sockets_.end()) {
    throw make_error(Errc::invalid_argument, "the queue pair is not attached to group {}", group.address().host());
  }
  found->drain();
  sockets_.erase(found);
}

bool Wire::poll() noexcept {
  sent_this_turn_ = false;
  const bool resumed = !receiver_.blocked && receiver_.has_undelivered();
  if (resumed) receiver_.deliver();
  return transmit() || resumed;
}

bool Wire::transmit() noexcept {
  const bool worked = sender_.transmit();
  if (sender_.congested) sockets_.front().update_watch();
  return worked;
}

void Wire::on_sends_posted() noexcept {
  activate();
  // The first post of a turn goes at once, for latency. The others go together, at its end or as a full batch.
  reactor_.expect_work();
  if (reactor_.coalesces() && std::exchange(sent_this_turn_, true) && pair_.sends().size() < Batch::size) return;
  while (transmit()) {
  }
}

void Wire::on_receive_posted() noexcept {
  receiver_.blocked = false;
  for (Socket& socket : sockets_) socket.update_watch();
  activate();
}

Wire::Socket::Socket(Wire& wire, Descriptor opened, std::optional<rdma::Gid> joined)
    : Source(wire.reactor_), descriptor(std::move(opened)), group(joined), wire_(wire) {
  watch(descriptor, EPOLLIN);
}

void Wire::Socket::update_watch() noexcept {
  rewatch((wire_.receiver_.blocked || streaming_ ? 0U : EPOLLIN) |
          (wire_.sender_.congested && !group ? EPOLLOUT : 0U));
}

void Wire::Socket::on_ready(std::uint32_t events) noexcept {
  reactor_.expect_work();
  if ((events & EPOLLOUT) != 0) {
    wire_.sender_.congested = false;
    wire_.on_sends_posted();
  }
  // Only now, since most waits for a receive are over before the socket is looked at again.
  update_watch();
  if (events == EPOLLOUT) return;
  readable_ = true;
  reactor_.note_input(*this);
  activate();
  poll();
}

bool Wire::Socket::poll() noexcept {
  if (wire_.receiver_.blocked || !(readable_ || streaming_ || reactor_.is_sole_input(*this))) return false;
  if (!wire_.receiver_.deliver()) return true;
  const std::size_t count = wire_.receiver_.read(descriptor, group);
  readable_ = count == Batch::size;
  read_since_parked_ += count;
  if (read_since_parked_ > packets_of_a_stream && reactor_.is_sole_input(*this)) set_streaming(true);
  wire_.receiver_.deliver();
  return count > 0;
}

bool Wire::Socket::park() noexcept {
  if (readable_ && poll()) return false;
  read_since_parked_ = 0;
  set_streaming(false);
  return true;
}

void Wire::Socket::set_streaming(bool streaming) noexcept {
  if (std::exchange(streaming_, streaming) != streaming) update_watch();
}

void Wire::Socket::drain() noexcept {
  // More than a full socket holds, so that a flood cannot keep the caller here.
  constexpr int most_batches = 1024;
  readable_ = true;
  activate();
  for (int i = 0; i < most_batches && readable_ && poll(); ++i) {
  }
}

}  // namespace yonder::soft::udp
