#include <numeric>

#include "base/errors.hpp"
#include "connection/connection_state.hpp"

namespace yonder::detail {
namespace {

/// A plain message above this size is handed over in its own buffer instead of being copied out.
constexpr std::uint32_t most_copied_out = 16 << 10;

}  // namespace

void Inbox::open(std::uint32_t window, std::uint32_t size) {
  managed_ = connection_.managed();
  // On shm a fetch is a copy by this thread, so doing it early only pushes it out of the cache.
  eager_ = connection_.transport != Transport::shm;
  takes_directly_ = managed_ && connection_.transport == Transport::shm;
  const std::uint32_t count = managed_ ? window + managed::spare_receives(window) : window;
  slot_size_ = managed_ ? size + managed::Header::size : size;
  repost_threshold_ = managed_ ? std::max(window / 4, 1U) : 1;
  arrivals_ = RingQueue<Arrival>(window);

  const bool shared = managed_ || size <= most_copied_out;
  const std::size_t stride = round_up(slot_size_, 64);
  memory_.resize(shared ? 1 : count);
  for (Buffer& buffer : memory_) buffer = connection_.allocate(shared ? stride * count : slot_size_);
  slots_.resize(count);
  for (std::size_t i = 0; i < count; ++i) {
    const Buffer& buffer = memory_[shared ? 0 : i];
    slots_[i] = {buffer.data() + (shared ? i * stride : 0), Internals::block(buffer)->key(connection_.device)};
  }
  spent_.resize(count);
  std::iota(spent_.begin(), spent_.end(), 0);
}

void Inbox::post_all() {
  if (const Errc error = try_post(spent_); error != Errc::ok) throw Error(error, "the device refused a receive");
  spent_.clear();
}

Errc Inbox::try_post(std::span<const std::uint32_t> slots) noexcept {
  constexpr std::size_t batch = 16;
  std::array<rdma::Piece, batch> pieces;
  std::array<rdma::ReceiveRequest, batch> requests;
  while (!slots.empty()) {
    const std::size_t count = std::min(slots.size(), batch);
    for (std::size_t i = 0; i < count; ++i) {
      pieces[i] = {address_of(slots_[slots[i]].data), slot_size_, slots_[slots[i]].key};
      requests[i] = {connection_.tag() | ConnectionState::receive_flag | slots[i], {&pieces[i], 1}};
    }
    const rdma::Posted posted = connection_.pair().post_receive(std::span(requests).first(count));
    posted_ += static_cast<std::uint32_t>(posted.count);
    if (posted.error != Errc::ok) return posted.error;
    slots = slots.subspan(count);
  }
  return Errc::ok;
}

void Inbox::post(std::span<const std::uint32_t> slots) noexcept {
  if (halted_) return;
  if (const Errc error = try_post(slots); error != Errc::ok)
    connection_.fail({error, "the device refused a receive"});
}

void Inbox::on_completion(const rdma::Completion& completion) noexcept {
  --posted_;
  if (completion.status != Errc::ok) [[unlikely]]
    return connection_.on_failed_request(completion);
  if (broken_) [[unlikely]]
    return;
  if (!take_send(static_cast<std::uint32_t>(completion.id % ConnectionState::receive_flag), completion.length))
      [[unlikely]] {
    on_violation();
  }
}

inline bool Inbox::take_send(std::uint32_t slot, std::uint32_t length) noexcept {
  managed::Header header;
  managed::Offer message{.size = length};
  if (managed_) {
    const auto decoded = managed::Header::decode({slots_[slot].data, length});
    if (!decoded) return false;
    header = *decoded;
    message.size -= managed::Header::size;
  }
  if (header.type >= managed::Type::control) {
    // Before its credits are used: the peer counts on the spare receive being back by then.
    post({&slot, 1});
    if (!connection_.outbox.take_returns(header)) return false;
    if (header.type == managed::Type::end && !std::exchange(peer_ended_, true)) {
      connection_.on_peer_end();
      deliver();
    }
    return true;
  }

  const bool offered = header.type == managed::Type::offer;
  if (offered) message = managed::Offer::decode(slots_[slot].data + managed::Header::size);
  if (arrivals_.full() || peer_ended_ || (managed_ && message.size > connection_.settings.max_message_size) ||
      (offered && (message.size == 0 || ++unacknowledged_ > managed::most_offers(~0U)))) [[unlikely]] {
    return false;
  }
  Arrival& arrival = arrivals_.push();
  arrival.stage = offered ? Stage::offered : Stage::in_slot;
  arrival.notice = header.notice;
  arrival.slot = slot;
  arrival.message = message;
  if (header.returns_any() && !connection_.outbox.take_returns(header)) return false;
  deliver();
  return true;
}

/// A receive that follows a send probably waits for its answer, which on shm comes sooner than a turn of the loop
/// would show it. So it looks for a few microseconds, if nothing else wants to run and that has paid lately.
inline unsigned Inbox::tries_for_answer() noexcept {
  const std::uint64_t sends = connection_.statistics.sends;
  if (std::exchange(sends_at_last_receive_, sends) == sends || connection_.context.has_ready_work()) return 1;
  return missed_answers_ < 4 || ++missed_answers_ % 32 == 0 ? 128 : 1;
}

inline bool Inbox::take_directly(Receive& receive) noexcept {
  using Found = rdma::Taken::Found;
  if (receive.block != nullptr && receive.block->adopted()) return false;
  std::array<std::byte, 64> send;
  const std::uint64_t most = std::min<std::uint64_t>(receive.in_place ? receive.room.size() : send.size(),
                                                     connection_.settings.max_message_size);
  const auto room = std::span(send).first(std::min<std::size_t>(send.size(), managed::Header::size + most));
  const unsigned tries = tries_for_answer();
  rdma::Taken taken{Found::nothing_yet};
  for (unsigned i = 0; i < tries && taken.found == Found::nothing_yet; ++i) {
    taken = connection_.pair().take_now(static_cast<std::byte>(managed::Type::message), room);
  }
  if (tries > 1) missed_answers_ = taken.found == Found::nothing_yet ? missed_answers_ + 1 : 0;
  if (taken.found != Found::send) return false;

  const auto header = managed::Header::decode(room.first(taken.length));
  if (!header || (header->returns_any() && !connection_.outbox.take_returns(*header))) [[unlikely]] {
    on_violation();
    return false;
  }
  receive.size = taken.length - managed::Header::size;
  copy_bytes(receive.in_place ? receive.room.data() : Internals::fill(receive.message, receive.size, false),
             &send[managed::Header::size], receive.size);
  ++taken_directly_;
  ++all_taken_directly_;
  finish(receive);
  return true;
}

void Inbox::on_violation() noexcept {
  broken_ = true;
  connection_.fail(
      {Errc::protocol, "the peer broke the managed protocol: a malformed, oversized or uncredited message"});
}

void Inbox::start(Receive& receive) noexcept {
  in_place_lately_ = receive.in_place;
  if (takes_directly_ && arrivals_.empty() && waiting_.empty() && !halted_ && !peer_ended_ &&
      take_directly(receive))
    return;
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
  const bool fetched = arrival.stage == Stage::fetched;
  const std::byte* from =
      fetched ? arrival.fetched.data() : slots_[arrival.slot].data + (managed_ ? managed::Header::size : 0);
  if (receive.in_place) {
    if (size == 0) return;
    const auto pinned = receive.block->pin();
    copy_bytes(receive.room.data(), from, size);
  } else if (fetched) {
    Internals::fill(receive.message, std::move(arrival.fetched), arrival.notice);
  } else if (size <= Internals::message_room) {
    copy_bytes(Internals::fill(receive.message, size, arrival.notice), from, size);
  } else if (!managed_ && size > most_copied_out) {
    Buffer fresh = halted_ ? Buffer() : connection_.allocate(slot_size_);
    slots_[arrival.slot] = {fresh.data(), halted_ ? 0 : Internals::block(fresh)->key(connection_.device)};
    Internals::fill(receive.message, std::exchange(memory_[arrival.slot], std::move(fresh)).slice(0, size), false);
  } else {
    Buffer copy = connection_.allocate(size);
    std::memcpy(copy.data(), from, size);
    Internals::fill(receive.message, std::move(copy), arrival.notice);
  }
}

void Inbox::pop(Receive& receive) noexcept {
  Arrival& arrival = arrivals_.front();
  receive.size = arrival.message.size;
  if (arrival.stage != Stage::in_slot) [[unlikely]] {
    held_bytes_ -= receive.size;
    arrival.fetched = {};
  }
  spent_.push_back(arrival.slot);
  arrivals_.pop();
  finish(receive);
}

[[gnu::always_inline]] inline void Inbox::finish(Receive& receive) noexcept {
  ++connection_.statistics.receives;
  connection_.statistics.bytes_in += receive.size;
  connection_.context.spend_on_copy(receive.size);
  receive.finish();
  if (spent_.size() + taken_directly_ >= repost_threshold_) give_credit();
}

void Inbox::give_credit() noexcept {
  const auto credits = static_cast<std::uint32_t>(spent_.size()) + std::exchange(taken_directly_, 0);
  post(spent_);
  spent_.clear();
  if (managed_) connection_.outbox.owe(credits, 0);
}

void Inbox::end(const Error& cause) noexcept {
  ended_ = cause;
  idle_timer_.cancel();
  overdue_timer_.cancel();
  unacknowledged_ = 0;
  for (std::uint64_t i = arrivals_.head(); i != arrivals_.tail(); ++i) {
    if (Receive* receive = end_landing(arrivals_[i])) receive->fail(cause.with(Outcome::unknown));
  }
  // Nothing may be received after a gap.
  for (std::uint64_t i = arrivals_.head(); i != arrivals_.tail(); ++i) {
    if (arrivals_[i].stage != Stage::offered && arrivals_[i].stage != Stage::fetching) continue;
    while (arrivals_.tail() != i) arrivals_.pop_back().fetched = {};
    break;
  }
  deliver();
}

bool Inbox::cancel_waiting(const Error& why) noexcept {
  if (landing_ > 0) return false;
  while (!waiting_.empty()) waiting_.front().fail(why);
  return true;
}

void Inbox::release_memory() noexcept {
  arrivals_ = {};
  memory_.clear();
}

}  // namespace yonder::detail
