#include "connection/receive/inbox.hpp"

#include "base/errors.hpp"

namespace yonder::detail {
namespace {

/// A plain message above this size is handed over in its own buffer instead of being copied out.
constexpr std::uint32_t most_copied_out = 16 << 10;

[[noreturn, gnu::cold, gnu::noinline]] void refuse_room(std::uint64_t size, std::size_t room) {
  throw make_error(Errc::message_too_large,
                   "the next message has {} bytes but the buffer only {}; it stays for the next receive", size,
                   room);
}

[[gnu::always_inline]] inline void copy_into(Receive& receive, const std::byte* from, std::size_t size) {
  if (size == 0) return;
  const CopyGuard guard(receive.block);
  if (!guard.live()) guard.check();
  copy_bytes(receive.room.data(), from, size);
}

}  // namespace

Inbox::Inbox(Supervisor& supervisor, ContextState& context, const DeviceMemory& memory, FlowControl& flow,
             ConnectionCounters& statistics, Outbox& outbox) noexcept
    : flow_(flow),
      statistics_(statistics),
      context_(context),
      supervisor_(supervisor),
      memory_(memory),
      outbox_(outbox),
      large_(supervisor, context, memory, flow, outbox, waiting_) {}

void Inbox::open(const ConnectionOptions& options, Transport transport, std::uint32_t window, std::uint32_t size,
                 const SharedReceives::Wish& sharing) {
  if (options.mode == Mode::plain) {
    queue_.open(context_.dispatcher(), memory_, window, size, size > most_copied_out, sharing);
    arrivals_ = RingQueue<Arrival>(queue_.slots().count());
    return;
  }
  header_size_ = managed::Header::size;
  largest_message_ = options.max_message_size;
  queue_.open(context_.dispatcher(), memory_,
              window + managed::spare_receives(window, transport != Transport::verbs), size + header_size_, false,
              sharing);
  arrivals_ = RingQueue<Arrival>(window);
  // On shm a Read is a copy by this thread, so doing it early only pushes the message out of the cache.
  large_.open(window, options.max_held_bytes, transport != Transport::shm);
}

void Inbox::connect(device::DataPath& path) noexcept {
  if (header_size_ == 0 || path.offloaded) return;
  if (queue_.shared() != nullptr) return path.expect_receives();
  wire_ = &path;
}

bool Inbox::take_into_pool(Receive& receive, std::size_t size) noexcept {
  if (size > largest_message_) return false;
  try {
    Buffer bytes = memory_.allocate(size);
    const device::Received found = look(bytes.bytes());
    if (!accept(receive, found)) return false;
    // The peer could change the size between the two looks.
    Internals::fill(receive.message, found.size == size ? std::move(bytes) : bytes.slice(0, found.size),
                    managed::Header::is_notice(found.prefix));
    return true;
  } catch (const std::exception&) {
    return false;  // The receive meets the shortage again when it waits its turn, and reports it.
  }
}

bool Inbox::take_returns(device::Prefix header) noexcept {
  if (!flow_.take_returns(managed::Header::from_word(header))) {
    on_violation();
    return false;
  }
  outbox_.on_flow_change();
  return true;
}

void Inbox::repost() noexcept {
  if (const Errc error = queue_.post_spent(); error != Errc::ok)
    supervisor_.fail({error, "the device refused a receive"});
}

void Inbox::return_credits() noexcept {
  repost();
  if (flow_.control_due()) outbox_.on_flow_change();
}

void Inbox::discard(const rdma::Completion& completion) noexcept {
  if (queue_.shared() != nullptr) queue_.spend(ReceiveSlots::slot_of(completion));
}

void Inbox::on_completion(const rdma::Completion& completion) noexcept {
  if (ReceiveSlots::slot_of(completion) == stream_slot) {
    large_.on_stream_read();
    return deliver();
  }
  queue_.on_completion();
  if (completion.status != Errc::ok || broken_) [[unlikely]] {
    discard(completion);
    if (completion.status != Errc::ok) supervisor_.on_failed_request(completion);
    return;
  }
  const std::uint32_t slot = ReceiveSlots::slot_of(completion);
  const std::uint32_t length = completion.opcode == rdma::Opcode::notice ? 0 : completion.length;
  device::Prefix header = 0;
  if (header_size_ > 0 && length >= header_size_) std::memcpy(&header, queue_.slots().data(slot), sizeof(header));

  const std::uint32_t size = length - header_size_;
  const bool message = (header & managed::Header::kind_bits & ~managed::Header::notice_bit) == 0;
  if (message && length >= header_size_ && size <= largest_message_ && !arrivals_.full() && !peer_ended_)
      [[likely]] {
    arrivals_.push() = {size, slot, false, managed::Header::is_notice(header)};
    ++statistics_.receive_queue;
    if ((header & ~managed::Header::kind_bits) != 0 && !take_returns(header)) return;
  } else if (message || !take_protocol_send(slot, length)) {
    discard(completion);
    return on_violation();
  }
  deliver();
  if (queue_.shared() != nullptr && header_size_ > 0 && !arrivals_.empty()) [[unlikely]]
    vacate_last_slot();
}

/// False if it is malformed or not allowed; its slot is then still in use.
bool Inbox::take_protocol_send(std::uint32_t slot, std::uint32_t length) noexcept {
  const std::byte* bytes = queue_.slots().data(slot);
  const std::optional<managed::Header> header = managed::Header::decode({bytes, length});
  if (!header || header->type == managed::Type::message) return false;
  if (header->type == managed::Type::rendezvous) {
    const auto message = managed::Rendezvous::decode(bytes + managed::Header::size);
    if (arrivals_.full() || peer_ended_ || message.size == 0 || message.size > largest_message_ ||
        !flow_.take_rendezvous()) {
      return false;
    }
    large_.add(arrivals_.tail(), message);
    arrivals_.push() = {message.size, slot, true, header->notice};
    ++statistics_.receive_queue;
  } else if (header->type == managed::Type::streamed) {
    const auto size = Reader(bytes + managed::Header::size).get<std::uint32_t>();
    if (arrivals_.full() || peer_ended_ || size == 0 || size > largest_message_ || !flow_.take_streamed(size))
      return false;
    large_.add_streamed(arrivals_.tail(), size);
    arrivals_.push() = {size, slot, true, header->notice, true};
    ++statistics_.receive_queue;
  } else {
    // Before its credits are used: the peer counts on the spare receive being back by then.
    queue_.spend(slot);
    repost();
  }
  if (take_returns(header->as_word()) && header->type == managed::Type::end && !std::exchange(peer_ended_, true)) {
    finished_ = true;
    wire_ = nullptr;
    supervisor_.on_peer_end();
  }
  return true;
}

/// Credits bound what a managed peer can make us hold, so its unread messages need not take shared receives from
/// the others.
void Inbox::vacate_last_slot() noexcept {
  Arrival& arrival = arrivals_[arrivals_.tail() - 1];
  if (arrival.slot == no_slot) return;
  if (!arrival.large && arrival.size > 0) {
    try {
      Buffer copy = memory_.allocate(arrival.size);
      std::memcpy(copy.data(), queue_.slots().data(arrival.slot) + header_size_, arrival.size);
      large_.add_copy(arrivals_.tail() - 1, std::move(copy));
    } catch (const std::exception&) {
      return;  // It keeps the slot.
    }
    arrival.large = true;
  }
  queue_.spend(std::exchange(arrival.slot, no_slot));
}

void Inbox::on_violation() noexcept {
  broken_ = true;
  supervisor_.fail(
      {Errc::protocol, "the peer broke the managed protocol: a malformed, oversized or uncredited message"});
}

void Inbox::start(Receive& receive) noexcept {
  wait(receive);
  if (!is_idle()) deliver();
}

void Inbox::deliver() noexcept {
  while (!waiting_.empty() && !arrivals_.empty()) {
    Receive& receive = waiting_.front();
    const Arrival arrival = arrivals_.front();
    try {
      if (receive.landing) [[unlikely]]
        break;
      if (receive.in_place && arrival.size > receive.room.size()) refuse_room(arrival.size, receive.room.size());
      if (!arrival.large) [[likely]] {
        copy_out(receive, arrival);
      } else if (!copy_out_large(receive, arrival)) {
        break;
      }
    } catch (...) {
      receive.give_up();  // The message stays.
      continue;
    }
    arrivals_.pop();
    --statistics_.receive_queue;
    if (arrival.slot != no_slot) queue_.spend(arrival.slot);
    context_.spend_on_copy(receive.size = arrival.size);
    receive.finish();
    on_taken(arrival.size);
    if (arrival.streamed && flow_.on_streamed_taken(arrival.size)) return_credits();
    // A soft device fills the newest receive first, so a connection that keeps up uses the same few pages.
    if (wire_ != nullptr && arrivals_.empty()) repost();
  }
  if (flow_.to_read() > 0) [[unlikely]]
    large_.read_more();
  if (!finished_ || !arrivals_.empty() || (!peer_ended_ && !ended_)) [[likely]]
    return;
  if (!waiting_.empty()) cancel_waiting(supervisor_.end_of_messages());
  if (ended_) release_memory();
}

[[gnu::always_inline]] inline void Inbox::copy_out(Receive& receive, const Arrival& arrival) {
  const std::size_t size = arrival.size;
  const std::byte* from = size == 0 ? nullptr : queue_.slots().data(arrival.slot) + header_size_;
  if (receive.in_place) {
    copy_into(receive, from, size);
  } else if (size <= Internals::message_room) {
    copy_bytes(Internals::fill(receive.message, size, arrival.notice), from, size);
  } else if (size > most_copied_out && queue_.slots().separate()) {
    Internals::fill(receive.message, queue_.take_out(arrival.slot).slice(0, size), false);
  } else {
    Buffer copy = memory_.allocate(size);
    std::memcpy(copy.data(), from, size);
    Internals::fill(receive.message, std::move(copy), arrival.notice);
  }
}

/// False if the receive has to wait.
bool Inbox::copy_out_large(Receive& receive, const Arrival& arrival) {
  if (!large_.prepare(receive)) return false;
  if (receive.in_place) {
    copy_into(receive, large_.bytes().data(), large_.bytes().size());
  } else {
    Internals::fill(receive.message, std::move(large_.bytes()), arrival.notice);
  }
  large_.pop();
  return true;
}

void Inbox::interrupt(Receive& receive, Interruption why) noexcept {
  if (!receive.landing) return receive.fail(receive.error_for(why));
  if (!large_.interrupt(receive, why)) return;
  receive.fail(receive.error_for(why));
  deliver();
}

bool Inbox::cancel_waiting(const Error& why) noexcept {
  if (large_.any_landing()) return false;
  while (!waiting_.empty()) waiting_.front().fail(why);
  return true;
}

void Inbox::halt() noexcept {
  finished_ = true;
  wire_ = nullptr;
  queue_.halt();
  large_.halt();
}

void Inbox::end(const Error& cause) noexcept {
  ended_ = true;
  queue_.leave();
  // Nothing may be received after a gap.
  if (const auto first_lost = large_.end(cause)) {
    while (arrivals_.tail() != *first_lost) drop_last();
  }
  deliver();
}

void Inbox::drop_last() noexcept {
  const Arrival& arrival = arrivals_.pop_back();
  --statistics_.receive_queue;
  if (arrival.slot != no_slot) queue_.spend(arrival.slot);
}

void Inbox::release_memory() noexcept {
  while (!arrivals_.empty()) drop_last();
  arrivals_ = {};
  large_.release();
  queue_.release();
}

}  // namespace yonder::detail
