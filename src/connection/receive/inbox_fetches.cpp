// How the inbox reads the large messages that the peer offers.
#include "base/errors.hpp"
#include "connection/connection_state.hpp"

namespace yonder::detail {
namespace {

/// Offers are fetched unasked once the application has taken no message for this long, so that two ends that both
/// send before they receive do not wait for each other.
constexpr std::chrono::milliseconds idle_time{1};
/// A receive's deadline does not harm the connection, so one whose message is already landing gets this much
/// longer, and again for as long as bytes flow.
constexpr std::chrono::milliseconds overdue_time{500};

}  // namespace

void Inbox::fetch(std::uint64_t number, Receive* straight_to) {
  Arrival& arrival = arrivals_[number];
  const managed::Offer& offer = arrival.message;
  Buffer buffer = straight_to == nullptr ? connection_.allocate(offer.size) : Buffer();
  Block* block = straight_to == nullptr ? Internals::block(buffer) : straight_to->block;
  std::byte* data = straight_to == nullptr ? buffer.data() : straight_to->room.data();
  block->key(connection_.device);  // A failure to register is the receive's, not the connection's.

  Transfer& read = Transfer::make(connection_);
  auto operation = Internals::operation<void>(&read);
  read.add_internal_read(block, data, offer.size, offer.address, offer.key);
  arrival.stage = Stage::fetching;
  arrival.fetched = std::move(buffer);
  held_bytes_ += offer.size;
  arrival.landing_in = straight_to;
  if (straight_to != nullptr) {
    straight_to->landing = true;
    ++landing_;
  }
  if (read.launch()) return on_fetched(number, read.error);
  read.observe(
      std::move(operation),
      [](Transfer& ended, std::uint64_t fetched) noexcept {
        Inbox& inbox = ended.connection().inbox;
        inbox.on_fetched(fetched, ended.error);
        inbox.deliver();
      },
      number);
}

void Inbox::on_fetched(std::uint64_t number, const Error* error) noexcept {
  if (error != nullptr) return connection_.fail(*error);
  Arrival& arrival = arrivals_[number];
  const bool in_place = arrival.fetched.empty();
  Receive* receive = end_landing(arrival);
  if (in_place && (receive == nullptr || number != arrivals_.head() || receive != &waiting_.front())) {
    // Its receive, or an earlier one, was abandoned. The peer has not been told, so the message can be read again.
    arrival.stage = Stage::offered;
    held_bytes_ -= arrival.message.size;
    next_fetch_ = std::min(next_fetch_, number);
    if (receive != nullptr && receive->overdue) receive->fail(receive->error_for(*receive->overdue));
    return;
  }
  arrival.stage = Stage::fetched;
  acknowledge();
  if (in_place) pop(*receive);
}

Receive* Inbox::end_landing(Arrival& arrival) noexcept {
  Receive* receive = std::exchange(arrival.landing_in, nullptr);
  if (receive == nullptr) return nullptr;
  receive->landing = false;
  --landing_;
  return receive;
}

/// Pairs the receives behind the first with the offers behind the first, so that the wire stays busy.
void Inbox::fetch_for_later_receives() noexcept {
  Receive* receive = &waiting_.front();
  for (std::uint64_t i = arrivals_.head(); i != arrivals_.tail() && receive != nullptr && !halted_; ++i) {
    const Arrival& arrival = arrivals_[i];
    if (arrival.landing_in != receive) {
      if (receive->landing || !receive->in_place || arrival.stage != Stage::offered ||
          arrival.message.size > receive->room.size())
        return;
      try {
        fetch(i, receive);
      } catch (const std::exception&) {
        return;  // It tries again when it is first, and then has the error.
      }
    }
    receive = waiting_.after(*receive);
  }
}

void Inbox::acknowledge() noexcept {
  std::uint32_t count = 0;
  std::uint64_t& next = next_acknowledgement_;
  for (next = std::max(next, arrivals_.head()); next != arrivals_.tail(); ++next) {
    if (arrivals_[next].stage == Stage::fetched) {
      ++count;
    } else if (arrivals_[next].stage != Stage::in_slot) {
      break;
    }
  }
  unacknowledged_ -= count;
  connection_.outbox.owe(0, count);
}

void Inbox::fetch_ahead() noexcept {
  try {
    for (next_fetch_ = std::max(next_fetch_, arrivals_.head()); next_fetch_ != arrivals_.tail() && !halted_;
         ++next_fetch_) {
      const Arrival& arrival = arrivals_[next_fetch_];
      if (arrival.stage != Stage::offered) continue;
      if (held_bytes_ + arrival.message.size > connection_.settings.max_held_bytes) return;
      fetch(next_fetch_, nullptr);
    }
  } catch (const std::exception&) {
    // No memory now. A receive tries again, and has somebody to tell.
    return;
  }
}

void Inbox::consider_fetching() noexcept {
  if (eager_ && landing_ > 0) fetch_for_later_receives();
  if (eager_ && !in_place_lately_) return fetch_ahead();
  if (idle_timer_.pending() || halted_) return;
  head_when_idle_began_ = arrivals_.head();
  connection_.context.set_timer(idle_timer_, Clock::now() + idle_time);
}

void Inbox::on_idle() noexcept {
  if (arrivals_.head() == head_when_idle_began_ && landing_ == 0) return fetch_ahead();
  if (unacknowledged_ > 0) consider_fetching();
}

void Inbox::interrupt(Receive& receive, Interruption why) noexcept {
  if (receive.landing && why != Interruption::abandoned) {
    if (receive.overdue != Interruption::deadline) receive.overdue = why;
    if (why == Interruption::deadline) await_overdue_fetch();
    return;
  }
  if (receive.landing && receive.block->adopted()) {
    return connection_.stop_now(
        {Errc::cancelled, "a receive into adopted memory was abandoned while its message was landing"});
  }
  for (std::uint64_t i = arrivals_.head(); receive.landing; ++i) {
    if (arrivals_[i].landing_in == &receive) end_landing(arrivals_[i]);
  }
  receive.fail(receive.error_for(why));
}

void Inbox::await_overdue_fetch() noexcept {
  traffic_when_overdue_ = connection_.traffic();
  connection_.context.set_timer(overdue_timer_,
                                Clock::now() + overdue_time + traffic_when_overdue_.longest_stall());
}

void Inbox::on_fetch_overdue() noexcept {
  if (landing_ > 0 && connection_.traffic().flowed_since(traffic_when_overdue_)) return await_overdue_fetch();
  waiting_.for_each([&](const Receive& receive) {
    if (receive.overdue == Interruption::deadline) connection_.fail(receive.error_for(Interruption::deadline));
  });
}

}  // namespace yonder::detail
