#include <numeric>

#include "base/errors.hpp"
#include "connection/connection_state.hpp"

namespace yonder::detail {
namespace {

/// A plain message above this size is handed over in its own buffer instead of being copied out.
constexpr std::uint32_t most_copied_out = 16 << 10;

}  // namespace

std::uint32_t Inbox::open(std::uint32_t window, std::uint32_t size, const SharedReceives::Wish& sharing) {
  managed_ = connection_.managed();
  // On shm a fetch is a copy by this thread, so doing it early only pushes it out of the cache.
  eager_ = connection_.transport != Transport::shm;
  until_repost_ = repost_threshold_ = managed_ ? std::max(window / 4, 1U) : 1;
  const std::uint32_t slot_size = managed_ ? size + managed::Header::size : size;
  const bool separate = !managed_ && size > most_copied_out;
  if (sharing.count > 0) {
    shared_ = SharedReceives::of(connection_, sharing, slot_size, separate);
    slots_ = &shared_->slots;
  } else {
    own_slots_ = std::make_unique<ReceiveSlots>(connection_.domain, connection_.device,
                                                managed_ ? window + managed::spare_receives(window) : window,
                                                slot_size, separate);
    slots_ = own_slots_.get();
  }
  arrivals_ = RingQueue<Arrival>(managed_ ? window : slots_->count());
  return slots_->count();
}

void Inbox::begin_receiving() {
  if (shared_) return shared_->join(joined_as_.emplace(connection_.pair().number()), connection_);
  spent_.resize(slots_->count());
  std::iota(spent_.begin(), spent_.end(), 0);
  if (const Errc error = try_post(spent_); error != Errc::ok) throw Error(error, "the device refused a receive");
  spent_.clear();
}

Errc Inbox::try_post(std::span<const std::uint32_t> slots) noexcept {
  if (shared_) return shared_->post(slots);
  if (halted_) return Errc::ok;
  const rdma::Posted posted =
      slots_->post(connection_.pair(), connection_.tag() | ConnectionState::receive_flag, slots);
  posted_ += static_cast<std::uint32_t>(posted.count);
  return posted.error;
}

void Inbox::post(std::span<const std::uint32_t> slots) noexcept {
  if (const Errc error = try_post(slots); error != Errc::ok)
    connection_.fail({error, "the device refused a receive"});
}

void Inbox::discard(const rdma::Completion& completion) noexcept {
  const std::uint32_t slot = ConnectionState::slot_of(completion);
  if (shared_) shared_->post({&slot, 1});
}

void Inbox::collect() noexcept {
  if (!shared_) return;
  shared_->collect();
  collected_ = true;
}

void Inbox::on_completion(const rdma::Completion& completion) noexcept {
  --posted_;
  if (completion.status != Errc::ok || broken_) [[unlikely]] {
    discard(completion);
    if (completion.status != Errc::ok) connection_.on_failed_request(completion);
  } else if (!take_send(completion)) [[unlikely]] {
    on_violation();
  }
}

inline bool Inbox::take_send(const rdma::Completion& completion) noexcept {
  const std::uint32_t slot = ConnectionState::slot_of(completion);
  const std::uint32_t length = completion.opcode == rdma::Opcode::notice ? 0 : completion.length;
  const auto refuse = [&] { return discard(completion), false; };
  managed::Header header;
  managed::Offer message{.size = length};
  if (managed_) {
    const auto decoded = managed::Header::decode({slots_->data(slot), length});
    if (!decoded) return refuse();
    header = *decoded;
    message.size -= managed::Header::size;
  }
  if (header.type >= managed::Type::control) {
    // Before its credits are used: the peer counts on the spare receive being back by then.
    post({&slot, 1});
    if (!connection_.outbox.take_returns(header)) return false;
    if (header.type == managed::Type::end && !std::exchange(peer_ended_, true)) {
      shortcut_ = nullptr;
      connection_.on_peer_end();
      deliver();
    }
    return true;
  }

  const bool offered = header.type == managed::Type::offer;
  if (offered) message = managed::Offer::decode(slots_->data(slot) + managed::Header::size);
  if (arrivals_.full() || peer_ended_ || (managed_ && message.size > connection_.settings.max_message_size) ||
      (offered && (message.size == 0 || ++unacknowledged_ > managed::most_offers(~0U)))) [[unlikely]] {
    return refuse();
  }
  Arrival& arrival = arrivals_.push();
  ++connection_.statistics.receive_queue;
  arrival.stage = offered ? Stage::offered : Stage::in_slot;
  arrival.notice = header.notice;
  arrival.slot = slot;
  arrival.message = message;
  if (header.returns_any() && !connection_.outbox.take_returns(header)) return false;
  deliver();
  if (shared_ && managed_ && !arrivals_.empty()) [[unlikely]]
    vacate_last_slot();
  return true;
}

/// Credits bound what a managed peer can make us hold, so its unread messages need not take shared receives from
/// the others.
void Inbox::vacate_last_slot() noexcept {
  Arrival& arrival = arrivals_[arrivals_.tail() - 1];
  if (arrival.stage == Stage::in_slot && arrival.message.size > 0) {
    try {
      arrival.fetched = connection_.allocate(arrival.message.size);
    } catch (const std::exception&) {
      return;  // It keeps the slot.
    }
    std::memcpy(arrival.fetched.data(), slots_->data(arrival.slot) + managed::Header::size, arrival.message.size);
  }
  const std::uint32_t slot = std::exchange(arrival.slot, no_slot);
  post({&slot, 1});
}

void Inbox::on_violation() noexcept {
  broken_ = true;
  connection_.fail(
      {Errc::protocol, "the peer broke the managed protocol: a malformed, oversized or uncredited message"});
}

void Inbox::start(Receive& receive) noexcept {
  in_place_lately_ = receive.in_place;
  // Any other start has tried that already.
  if (receive.start == OperationState::start_in_full && can_take_shortcut() && take_directly(receive))
    return receive.finish();
  waiting_.push_back(receive);
  if (!arrivals_.empty() || peer_ended_ || halted_) deliver();
}

void Inbox::deliver() noexcept {
  while (!waiting_.empty() && !arrivals_.empty()) {
    Receive& receive = waiting_.front();
    try {
      if (!hand_over(receive, arrivals_.front())) break;
    } catch (...) {
      receive.fail(current_error().prefixed(connection_.name));
    }
  }
  if (unacknowledged_ > 0) [[unlikely]]
    consider_fetching();
  if (!arrivals_.empty() || (!peer_ended_ && !ended_)) [[likely]]
    return;
  while (!waiting_.empty()) waiting_.front().fail(ended_ ? *ended_ : connection_.refusal());
  if (ended_) release_memory();
}

/// Returns false if the receive has to wait. If it throws, the message stays.
inline bool Inbox::hand_over(Receive& receive, Arrival& arrival) {
  if (receive.landing) [[unlikely]]
    return false;
  if (receive.in_place && arrival.message.size > receive.room.size()) [[unlikely]] {
    throw make_error(Errc::message_too_large,
                     "the next message has {} bytes but the buffer only {}; it stays for the next receive",
                     arrival.message.size, receive.room.size());
  }
  if (arrival.stage == Stage::fetching || (arrival.stage == Stage::offered && halted_)) return false;
  if (arrival.stage == Stage::offered) {
    fetch(arrivals_.head(), receive.in_place ? &receive : nullptr);
  } else {
    copy_out(receive, arrival);
    pop(receive);
  }
  return true;
}

inline void Inbox::copy_out(Receive& receive, Arrival& arrival) {
  const std::size_t size = arrival.message.size;
  const bool fetched = arrival.stage == Stage::fetched || arrival.slot == no_slot;
  const std::byte* from =
      fetched ? arrival.fetched.data() : slots_->data(arrival.slot) + (managed_ ? managed::Header::size : 0);
  if (receive.in_place) {
    if (size == 0) return;
    const auto pinned = receive.block->pin();
    copy_bytes(receive.room.data(), from, size);
  } else if (fetched) {
    Internals::fill(receive.message, std::move(arrival.fetched), arrival.notice);
  } else if (size <= Internals::message_room) {
    copy_bytes(Internals::fill(receive.message, size, arrival.notice), from, size);
  } else if (size > most_copied_out && slots_->separate()) {
    Internals::fill(receive.message, slots_->take_out(arrival.slot, shared_ || !halted_).slice(0, size), false);
  } else {
    Buffer copy = connection_.allocate(size);
    std::memcpy(copy.data(), from, size);
    Internals::fill(receive.message, std::move(copy), arrival.notice);
  }
}

void Inbox::pop(Receive& receive) noexcept {
  Arrival& arrival = arrivals_.front();
  receive.size = arrival.message.size;
  if (arrival.stage != Stage::in_slot) held_bytes_ -= receive.size;
  if (!arrival.fetched.empty()) [[unlikely]]
    arrival.fetched = {};
  if (!shared_) [[likely]] {
    spent_.push_back(arrival.slot);
  } else if (arrival.slot != no_slot) {
    post({&arrival.slot, 1});
  }
  arrivals_.pop();
  --connection_.statistics.receive_queue;
  receive.finish();
  connection_.context.spend_on_copy(receive.size);
  count(receive.size);
}

void Inbox::give_credit() noexcept {
  until_repost_ = repost_threshold_;
  post(spent_);
  spent_.clear();
  if (managed_) connection_.outbox.owe(repost_threshold_, 0);
}

void Inbox::end(const Error& cause) noexcept {
  ended_ = cause;
  if (joined_as_) shared_->leave(*std::exchange(joined_as_, {}));
  idle_timer_.cancel();
  overdue_timer_.cancel();
  unacknowledged_ = 0;
  for (std::uint64_t i = arrivals_.head(); i != arrivals_.tail(); ++i) {
    if (Receive* receive = end_landing(arrivals_[i])) receive->fail(cause.with(Outcome::unknown));
  }
  // Nothing may be received after a gap.
  for (std::uint64_t i = arrivals_.head(); i != arrivals_.tail(); ++i) {
    if (arrivals_[i].stage != Stage::offered && arrivals_[i].stage != Stage::fetching) continue;
    while (arrivals_.tail() != i) drop_last();
    break;
  }
  deliver();
}

bool Inbox::cancel_waiting(const Error& why) noexcept {
  if (landing_ > 0) return false;
  while (!waiting_.empty()) waiting_.front().fail(why);
  return true;
}

void Inbox::drop_last() noexcept {
  Arrival& arrival = arrivals_.pop_back();
  --connection_.statistics.receive_queue;
  arrival.fetched = {};
  if (shared_ && arrival.slot != no_slot) shared_->post({&arrival.slot, 1});
}

void Inbox::release_memory() noexcept {
  while (!arrivals_.empty()) drop_last();
  arrivals_ = {};
  slots_ = nullptr;
  own_slots_.reset();
  shared_.reset();
}

}  // namespace yonder::detail
