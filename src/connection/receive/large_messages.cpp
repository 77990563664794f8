#include "connection/receive/large_messages.hpp"

#include "base/log.hpp"
#include "rdma/private_calls.hpp"

namespace yonder::detail {
namespace {

/// Messages are read unasked once the application has taken none for this long, so that two ends that both send
/// before they receive do not wait for each other.
constexpr std::chrono::milliseconds idle_time{1};
constexpr std::chrono::milliseconds time_to_find_memory{50};
/// A receive's deadline does not harm the connection, so one whose message is already landing gets this much
/// longer, and again for as long as bytes flow.
constexpr std::chrono::milliseconds overdue_time{500};
/// Two ends that have waited for each other this long probably always will.
constexpr std::chrono::seconds stall_time{1};

}  // namespace

void LargeMessages::open(std::uint32_t window, std::uint64_t most_held, bool eager) {
  entries_ = RingQueue<Entry>(window);
  most_held_ = most_held;
  eager_ = eager;
}

void LargeMessages::open_stream(rdma::QueuePair& pair, std::uint32_t window, std::uint64_t id) {
  stream_ = rdma::open_stream(pair, {&unread_stream_, window, id});
}

void LargeMessages::add(std::uint64_t arrival, const managed::Rendezvous& message) noexcept {
  entries_.push() = {Stage::announced, false, arrival, message, {}, nullptr};
}

void LargeMessages::add_streamed(std::uint64_t arrival, std::uint64_t size) noexcept {
  entries_.push() = {Stage::announced, true, arrival, {.size = size}, {}, nullptr};
  held_bytes_ += size;
}

void LargeMessages::add_copy(std::uint64_t arrival, Buffer bytes) noexcept {
  entries_.push() = {Stage::copied, false, arrival, {}, std::move(bytes), nullptr};
}

bool LargeMessages::prepare(Receive& receive) {
  Entry& entry = entries_.front();
  if (entry.stage == Stage::announced && entry.streamed && stream_ == nullptr) {
    if (!receive.in_place) entry.bytes = memory_.allocate(entry.message.size);
    const CopyGuard guard(receive.in_place ? receive.block : nullptr);
    guard.check();
    unread_stream_.take(receive.in_place ? receive.room.first(entry.message.size) : entry.bytes.bytes());
    entry.stage = Stage::read;
  }
  if (entry.stage == Stage::announced && !halted_) {
    const bool in_place = receive.in_place && !entry.withdrawn;
    try {
      read(entries_.head(), in_place ? &receive : nullptr);
    } catch (const std::exception&) {
      if (in_place || !receive.in_place) throw;
      read(entries_.head(), &receive);  // The pool has no room for it.
    }
  }
  return entry.stage >= Stage::read;
}

void LargeMessages::pop() noexcept {
  held_bytes_ -= entries_.front().message.size;
  entries_.front().bytes = {};
  entries_.pop();
}

void LargeMessages::read(std::uint64_t number, Receive* straight_to) {
  Entry& entry = entries_[number];
  const managed::Rendezvous& message = entry.message;
  Buffer bytes = straight_to == nullptr ? memory_.allocate(message.size) : Buffer();
  const InternalRead read{straight_to == nullptr ? Internals::block(bytes) : straight_to->block,
                          straight_to == nullptr ? bytes.data() : straight_to->room.data(), message.size,
                          message.address, message.key};
  // A failure to register is the receive's, not the connection's.
  const std::uint32_t key = read.block->key(memory_.device);
  entry.stage = Stage::reading;
  entry.bytes = std::move(bytes);
  if ((entry.landing_in = straight_to) != nullptr) {
    straight_to->landing = true;
    ++landing_;
  }
  if (entry.streamed) return read_stream({read.data, read.size}, key);
  held_bytes_ += message.size;
  supervisor_.read(read, *this, number);
}

void LargeMessages::read_stream(std::span<std::byte> into, std::uint32_t key) noexcept {
  stream_read_size_ = static_cast<std::uint32_t>(into.size());
  if (stream_->read_stream({address_of(into.data()), stream_read_size_, key})) on_stream_read();
}

/// The stream cannot be read twice, so what has landed in the receive's buffer is copied out of it.
bool LargeMessages::move_to_pool(Receive& receive) noexcept {
  Entry& entry = entries_.front();
  try {
    Buffer bytes = memory_.allocate(entry.message.size);
    const std::uint32_t key = memory_.key_of(bytes);
    const CopyGuard guard(receive.block);
    guard.check();
    entry.bytes = std::move(bytes);
    const std::uint32_t landed = stream_->withdraw_read();
    std::memcpy(entry.bytes.data(), receive.room.data(), landed);
    end_landing(entry);
    if (landed < entry.message.size) read_stream(entry.bytes.bytes().subspan(landed), key);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

void LargeMessages::on_read(std::uint64_t number, const Error* error, std::uint64_t /*word*/) noexcept {
  Entry& entry = entries_[number];
  if (error != nullptr && !(entry.withdrawn && error->code() == Errc::cancelled)) return supervisor_.fail(*error);
  Receive* receive = end_landing(entry);
  if (entry.bytes.empty() && (receive == nullptr || number != entries_.head() || receive != &waiting_.front())) {
    // Its receive, or an earlier one, was abandoned. The peer has not been told, so the message can be read again.
    entry.stage = Stage::announced;
    held_bytes_ -= entry.message.size;
    next_to_read_ = std::min(next_to_read_, number);
    if (receive != nullptr && receive->overdue) receive->fail(receive->error_for(*receive->overdue));
    return;
  }
  entry.stage = Stage::read;
  if (!entry.streamed) acknowledge();
}

Receive* LargeMessages::end_landing(Entry& entry) noexcept {
  Receive* receive = std::exchange(entry.landing_in, nullptr);
  if (receive == nullptr) return nullptr;
  receive->landing = false;
  --landing_;
  return receive;
}

void LargeMessages::acknowledge() noexcept {
  std::uint32_t count = 0;
  std::uint64_t& next = next_to_acknowledge_;
  for (next = std::max(next, entries_.head()); next != entries_.tail(); ++next) {
    const Entry& entry = entries_[next];
    if (entry.streamed || entry.stage == Stage::copied) continue;
    if (entry.stage != Stage::read) break;
    ++count;
  }
  flow_.on_read(count);
  outbox_.on_flow_change();
}

void LargeMessages::read_more() noexcept {
  if (halted_) return;
  if (eager_ && landing_ > 0) read_for_later_receives();
  if (eager_ && !in_place_lately_) return read_unasked();
  start_idle_timer(idle_time);
}

void LargeMessages::start_idle_timer(Clock::duration time) noexcept {
  if (idle_timer_.pending()) return;
  head_when_idle_began_ = entries_.head();
  context_.set_timer(idle_timer_, Clock::now() + time);
}

/// Pairs the receives behind the first with the large messages right behind the first, so that the wire stays busy.
void LargeMessages::read_for_later_receives() noexcept {
  Receive* receive = &waiting_.front();
  for (std::uint64_t i = entries_.head(); i != entries_.tail() && receive != nullptr && !halted_; ++i) {
    const Entry& entry = entries_[i];
    if (entry.landing_in != receive) {
      if (receive->landing || !receive->in_place || entry.stage != Stage::announced || entry.streamed ||
          entry.arrival - entries_.front().arrival != i - entries_.head() ||
          entry.message.size > receive->room.size())
        return;
      try {
        read(i, receive);
      } catch (const std::exception&) {
        return;  // It tries again when it is first, and then has the error.
      }
    }
    receive = waiting_.after(*receive);
  }
}

void LargeMessages::read_unasked() noexcept {
  std::uint64_t& next = next_to_read_;
  for (next = std::max(next, entries_.head()); next != entries_.tail() && !halted_; ++next) {
    if (entries_[next].stage != Stage::announced || entries_[next].streamed) continue;
    if (held_bytes_ + entries_[next].message.size > most_held_) {
      if (stall_logged_ || stall_timer_.pending()) return;
      head_when_stall_began_ = entries_.head();
      return context_.set_timer(stall_timer_, Clock::now() + stall_time);
    }
    try {
      read(next, nullptr);
    } catch (const std::exception&) {
      // No memory now. A receive tries again too, and has somebody to tell.
      return start_idle_timer(time_to_find_memory);
    }
  }
}

void LargeMessages::on_idle() noexcept {
  if (entries_.head() == head_when_idle_began_ && landing_ == 0) return read_unasked();
  if (flow_.to_read() > 0) read_more();
}

void LargeMessages::on_stall() noexcept {
  if (flow_.to_read() == 0 || !waiting_.empty()) return;
  if (entries_.head() != head_when_stall_began_ || flow_.unread() == 0) return read_more();
  stall_logged_ = true;
  log::write(log::Area::connection, log::Level::error,
             "{}: both ends are sending large messages and neither is receiving, so they may wait for ever; start "
             "the receive before or beside the send, or raise max_held_bytes above {}",
             supervisor_.peer_name(), most_held_);
}

bool LargeMessages::interrupt(Receive& receive, Interruption why) noexcept {
  const bool streamed = entries_.front().streamed && entries_.front().landing_in == &receive;
  if (streamed && move_to_pool(receive)) return true;
  std::uint64_t number = entries_.head();
  while (entries_[number].landing_in != &receive) ++number;
  if (outbox_.withdraws() && !streamed) {
    entries_[number].withdrawn = true;
    outbox_.withdraw(*this, number);
    // If that failed, the connection has ended, and the receive with it.
    return receive.landing && end_landing(entries_[number]) != nullptr;
  }
  if (why != Interruption::abandoned) {
    if (receive.overdue != Interruption::deadline) receive.overdue = why;
    if (why == Interruption::deadline) await_overdue();
    return false;
  }
  if (receive.block->adopted() || streamed) {
    supervisor_.stop_now(
        {Errc::cancelled,
         streamed ? "a receive was abandoned while its message was landing, and the pool cannot take that"
                  : "a receive into adopted memory was abandoned while its message was landing"});
    return false;
  }
  end_landing(entries_[number]);
  return true;
}

void LargeMessages::await_overdue() noexcept {
  traffic_when_overdue_ = supervisor_.traffic();
  context_.set_timer(overdue_timer_, Clock::now() + overdue_time + traffic_when_overdue_.longest_stall());
}

void LargeMessages::on_overdue() noexcept {
  if (landing_ > 0 && supervisor_.traffic().flowed_since(traffic_when_overdue_)) return await_overdue();
  for (std::uint64_t i = entries_.head(); i != entries_.tail(); ++i) {
    const Receive* receive = entries_[i].landing_in;
    if (receive != nullptr && receive->overdue == Interruption::deadline)
      supervisor_.fail(receive->error_for(Interruption::deadline));
  }
}

void LargeMessages::close_stream() noexcept {
  const bool reading = !entries_.empty() && entries_.front().streamed && entries_.front().stage == Stage::reading;
  if (reading && stream_->withdraw_read() == stream_read_size_) on_stream_read();
  stream_ = nullptr;
}

std::optional<std::uint64_t> LargeMessages::end(const Error& cause) noexcept {
  for (Timer* timer : {&idle_timer_, &overdue_timer_, &stall_timer_}) timer->cancel();
  std::optional<std::uint64_t> first_lost;
  std::uint64_t streamed = 0;
  for (std::uint64_t i = entries_.head(); i != entries_.tail(); ++i) {
    Entry& entry = entries_[i];
    if (Receive* receive = end_landing(entry)) receive->fail(cause.with(Outcome::unknown));
    const bool buffered = entry.streamed && entry.stage == Stage::announced &&
                          (streamed += entry.message.size) <= unread_stream_.size();
    if (!first_lost && entry.stage < Stage::read && !buffered) first_lost = i;
  }
  if (!first_lost) return {};
  while (entries_.tail() != *first_lost) entries_.pop_back().bytes = {};
  return entries_[*first_lost].arrival;
}

}  // namespace yonder::detail
