#include "soft/shm/wire.hpp"

namespace yonder::soft::shm {
namespace {

// Lane::ended has bit 0 set, a Fault in its second byte, and above that the number of the request that was refused.
constexpr std::uint32_t own_request = 2;  // The fault was in a request of the side that ended.

}  // namespace

Wire::Wire(QueuePair& pair, std::shared_ptr<Session> session, PeerMemory peer, std::uint64_t peer_number,
           bool light)
    : soft::Wire(pair.reactor()),
      pair_(pair),
      lock_(reactor_.lock()),
      out_(session->out),
      in_(session->in),
      writer_(out_),
      reader_(in_),
      peer_(std::move(peer)),
      peer_number_(peer_number),
      light_(light),
      lazy_(reactor_.has_standby()),
      session_(std::move(session)) {
  peer_.set_user(peer_number_);
  watch(session_->socket, EPOLLIN);
  activate();
}

Wire::~Wire() { unwatch(); }

void Wire::on_ready(std::uint32_t /*events*/) noexcept {
  if (!session_->drain()) {
    hung_up_ = true;
    stop_dashes();
    unwatch();
  }
  wake_up();
  poll();
}

void Wire::stop_sleeping() noexcept {
  asleep_ = false;
  out_.sleeps.store(0, std::memory_order_relaxed);
}

bool Wire::poll() noexcept {
  if (unannounced_ != 0) flush();
  // Looked at first: whatever the peer wrote before it ended is then seen below.
  const bool ended = peer_ended();
  bool worked = !blocked_ && reader_.peek() != nullptr && (records_per_poll_ == 0 || receive());
  if (worked) records_per_poll_ = std::min(2 * records_per_poll_ + 1, most_per_poll);
  if (!answers_.empty() || issued_ != pair_.sends().tail()) worked = transmit() || worked;
  if (ended && !worked) [[unlikely]]
    follow_peer_end();
  return worked;
}

void Wire::flush() noexcept {
  const std::uint32_t wishes = std::exchange(unannounced_, 0);
  if (wishes == 0 || (in_.sleeps.fetch_or(0, std::memory_order_acq_rel) & wishes) == 0) return;
  if (in_.sleeps.exchange(0, std::memory_order_acq_rel) != 0) session_->wake_peer();
}

bool Wire::park() noexcept {
  out_.sleeps.exchange(out_of_room_ ? wants_records | wants_room : wants_records, std::memory_order_acq_rel);
  asleep_ = true;
  stop_dashes();
  if (!poll()) return true;
  stop_sleeping();
  return false;
}

void Wire::on_sends_posted() noexcept {
  wake_up();
  // Or each completion of a stream would buy it another budget in the same turn.
  if (!behind_) transmit();
}

void Wire::on_receive_posted() noexcept {
  blocked_ = false;
  wake_up();
}

void Wire::on_receive_overdue() noexcept {
  const Cell* waiting = reader_.peek();
  refuse(Fault::no_receive, waiting == nullptr ? 0 : waiting->record.number);
}

void Wire::refuse(Fault fault, std::uint16_t number) noexcept {
  ending_ |= static_cast<std::uint32_t>(fault) << 8 | std::uint32_t{number} << 16;
  pair_.stop(refused_here(fault));
}

void Wire::refuse_own(Fault fault) noexcept {
  ending_ |= static_cast<std::uint32_t>(fault) << 8 | own_request;
  pair_.stop(refused_by_peer(fault), issued_);
}

void Wire::follow_peer_end() noexcept {
  // Sends that wait for a receive are still delivered, unless a request of ours would wait with them.
  if (!pair_.ready() || (blocked_ && (expects_receives_ || pair_.sends().empty()))) return;
  const std::uint32_t ended = in_.ended.load();
  const auto fault = static_cast<Fault>(ended >> 8);
  if (ended == 0) return pair_.stop({Errc::peer_lost, "the peer's process ended without closing the connection"});
  if (fault == Fault::none) return pair_.stop({Errc::closed, "the peer disconnected"});
  if ((ended & own_request) != 0) return pair_.stop(refused_here(fault));

  const auto culprit = request_numbered(static_cast<std::uint16_t>(ended >> 16));
  if (culprit) pair_.retire(*culprit, questions_.empty() ? *culprit : std::min(*culprit, questions_.front()));
  pair_.stop(refused_by_peer(fault), culprit);
}

bool Wire::close() noexcept {
  hung_up_ = true;
  stop_dashes();
  unwatch();
  session_->end(ending_);
  pair_.domain().drop_visitor(*session_);
  return true;
}

}  // namespace yonder::soft::shm
