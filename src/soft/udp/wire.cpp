#include "soft/udp/wire.hpp"

#include "base/errors.hpp"

namespace yonder::soft::udp {
namespace {

/// Enough to pay for the two system calls that begin and end streaming.
constexpr std::size_t packets_of_a_stream = 64;

}  // namespace

Wire::Wire(QueuePair& pair, Egress egress, Descriptor socket)
    : soft::Wire(pair.reactor()),
      pair_(pair),
      egress_(std::move(egress)),
      addressees_(std::make_unique<Addressee[]>(pair.sends().places())),
      longest_segment_(can_segment(socket) ? slot_size : 0) {
  for (std::size_t i = 0; i < batch; ++i) {
    in_->parts[i] = {&in_->bytes[i * slot_size], slot_size};
    in_->messages[i] = {{in_->addresses[i].get(), sizeof(sockaddr_storage), &in_->parts[i], 1, nullptr, 0, 0}, 0};
  }
  inlets_.emplace_back(*this, std::move(socket), std::nullopt);
}

void Wire::open() noexcept {
  for (Inlet& inlet : inlets_) inlet.drain();
}

bool Wire::close() noexcept {
  delivered_ = read_;
  on_receive_posted();
  return true;
}

void Wire::attach(const rdma::Gid& group) {
  if (std::ranges::find(inlets_, group, &Inlet::group) != inlets_.end()) return;
  inlets_.emplace_back(*this, open_group_socket(egress_, group), group);
}

void Wire::detach(const rdma::Gid& group) {
  const auto found = std::ranges::find(inlets_, group, &Inlet::group);
  if (found == inlets_.end()) {
    throw make_error(Errc::invalid_argument, "the queue pair is not attached to group {}", group.address().host());
  }
  found->drain();
  inlets_.erase(found);
}

bool Wire::poll() noexcept {
  sent_this_turn_ = false;
  const bool resumed = !blocked_ && delivered_ < read_;
  if (resumed) deliver();
  return transmit() || resumed;
}

void Wire::on_sends_posted() noexcept {
  activate();
  // The first post of a turn goes at once, for latency. The others go together, at its end or as a full batch.
  if (reactor_.coalesces() && std::exchange(sent_this_turn_, true) && pair_.sends().size() < batch) return;
  while (transmit()) {
  }
}

void Wire::on_receive_posted() noexcept {
  blocked_ = false;
  for (Inlet& inlet : inlets_) inlet.update_watch();
  activate();
}

Wire::Inlet::Inlet(Wire& wire, Descriptor opened, std::optional<rdma::Gid> joined)
    : Source(wire.reactor_), socket(std::move(opened)), group(joined), wire_(wire) {
  watch(socket, EPOLLIN);
}

void Wire::Inlet::update_watch() noexcept {
  rewatch((wire_.blocked_ || streaming_ ? 0U : EPOLLIN) | (wire_.congested_ && !group ? EPOLLOUT : 0U));
}

void Wire::Inlet::on_ready(std::uint32_t events) noexcept {
  if ((events & EPOLLOUT) != 0) {
    wire_.congested_ = false;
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

bool Wire::Inlet::poll() noexcept {
  if (wire_.blocked_ || !(readable_ || streaming_ || reactor_.is_sole_input(*this))) return false;
  if (!wire_.deliver()) return true;
  const std::size_t count = wire_.read_batch(*this);
  readable_ = count == batch;
  read_since_parked_ += count;
  if (read_since_parked_ > packets_of_a_stream && reactor_.is_sole_input(*this)) set_streaming(true);
  wire_.deliver();
  return count > 0;
}

bool Wire::Inlet::park() noexcept {
  if (readable_ && poll()) return false;
  read_since_parked_ = 0;
  set_streaming(false);
  return true;
}

void Wire::Inlet::set_streaming(bool streaming) noexcept {
  if (std::exchange(streaming_, streaming) != streaming) update_watch();
}

void Wire::Inlet::drain() noexcept {
  // More than a full socket holds, so that a flood cannot keep the caller here.
  constexpr int most_batches = 1024;
  readable_ = true;
  activate();
  for (int i = 0; i < most_batches && readable_ && poll(); ++i) {
  }
}

}  // namespace yonder::soft::udp
