// The shm wire's small operations, which need no request and no completion. Each has a dash, which covers the
// common case in few instructions, and a full version that also prepares for the next dash.
#include "soft/shm/direct.hpp"

namespace yonder::soft::shm {

using rdma::Opcode;

[[gnu::always_inline]] inline bool Wire::dash() noexcept { return lock_.dash() && dashing_; }

[[gnu::always_inline]] inline bool Wire::end_dash() noexcept {
  keep_active();
  lock_.leave();
  return true;
}

[[gnu::always_inline]] inline bool Wire::give_up_dash() noexcept {
  lock_.leave();
  return false;
}

void Wire::prepare_dashes() noexcept {
  wake_up();
  dashing_ = lock_.allows_dashes() && light_ && lazy_ && !hung_up_;
}

bool Wire::access_in_full(const Direct& direct) noexcept {
  lock_.leave();
  const BiasedLock::Guard guard(lock_);
  if (reach(direct.opcode, direct.key, direct.address, direct.length) != Fault::none || !peer_.reachable() ||
      !carry_out(direct)) {
    return false;
  }
  latest_key_ = direct.key;
  latest_shift_ = address_of(peer_.at(direct.address)) - direct.address;
  prepare_dashes();
  return true;
}

template <Opcode Which>
bool Wire::copy_in_full(std::uint32_t key, std::uint64_t address, std::byte* local, std::size_t size) noexcept {
  if (size <= piece_size)
    return access_in_full({Which, key, address, local, static_cast<std::uint32_t>(size), 0, 0});
  return give_up_dash();
}

bool Wire::write(std::uint32_t key, std::uint64_t address, const std::byte* from, std::size_t size) noexcept {
  std::byte* to = dash() && size <= piece_size ? peer_.open(key, address, size, Access::write) : nullptr;
  if (to == nullptr || !hold(key, true)) [[unlikely]]
    return copy_in_full<Opcode::write>(key, address, pointer_to(address_of(from)), size);
  if (size != 8 || address_of(to) % 8 != 0) return end_write(to, from, size);
  place_bytes(to, from, 8);
  unhold();
  return end_dash();
}

bool Wire::end_write(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  place_bytes(to, from, size);
  unhold();
  return end_dash();
}

bool Wire::read(std::uint32_t key, std::uint64_t address, std::byte* into, std::size_t size) noexcept {
  std::byte* from = dash() && size <= piece_size ? peer_.open(key, address, size, Access::read) : nullptr;
  if (from == nullptr || !peer_.view().guard.live()) [[unlikely]]
    return copy_in_full<Opcode::read>(key, address, into, size);
  if (size != 8) return end_read(into, from, size);
  fetch_bytes(into, from, 8);
  return keep_read(into, 8) ? end_dash() : give_up_dash();
}

bool Wire::end_read(std::byte* into, std::byte* from, std::size_t size) noexcept {
  copy_bytes(into, from, size);
  return keep_read(into, size) ? end_dash() : give_up_dash();
}

template <Opcode Which>
[[gnu::always_inline]] inline bool Wire::change_word(std::uint32_t key, std::uint64_t address, std::byte* before,
                                                     std::uint64_t operand, std::uint64_t compare) noexcept {
  std::byte* word = dash() ? peer_.open(key, address, 8, Access::atomic) : nullptr;
  if (word == nullptr || (address | address_of(word)) % 8 != 0 || !hold(key, true)) [[unlikely]]
    return access_in_full({Which, key, address, before, 8, operand, compare});
  const std::uint64_t earlier = apply_atomic(word, Which == Opcode::fetch_add, operand, compare);
  std::memcpy(before, &earlier, 8);
  unhold();
  return end_dash();
}

bool Wire::fetch_add(std::uint32_t key, std::uint64_t address, std::byte* before, std::uint64_t addend) noexcept {
  return change_word<Opcode::fetch_add>(key, address, before, addend, 0);
}

bool Wire::compare_swap(std::uint32_t key, std::uint64_t address, std::byte* before, std::uint64_t desired,
                        std::uint64_t expected) noexcept {
  return change_word<Opcode::compare_swap>(key, address, before, desired, expected);
}

bool Wire::send(const std::byte* bytes, std::size_t size) noexcept {
  const BiasedLock::Guard guard(lock_);
  if (size > Lane::largest_payload || peer_ended()) return false;
  wake_up();
  Record record{Kind::send, Place::cell, true, spare_number(), static_cast<std::uint32_t>(size), 0};
  std::byte* to = take_room(record, 0);
  if (to == nullptr) return false;
  copy_bytes(to, bytes, size);
  publish(record);
  return true;
}

bool Wire::send(Head head, const std::byte* rest, std::size_t size) noexcept {
  if (!dash() || size > room_behind_head || in_.ended.load() != 0 || !writer_.fits(0)) [[unlikely]]
    return send_in_full(head, rest, size);
  std::byte* body = writer_.body();
  std::memcpy(body, &head, sizeof(head));
  copy_few_bytes(body + sizeof(head), rest, size);
  writer_.publish_send<Place::cell>(spare_number(), static_cast<std::uint32_t>(sizeof(head) + size));
  sent_last_ = true;
  return end_dash(wants_records);
}

std::size_t Wire::send_each(Head head, std::span<const Bytes> messages) noexcept {
  const BiasedLock::Guard guard(lock_);
  if (peer_ended()) return 0;
  wake_up();
  const std::size_t count = writer_.publish_sends(spare_number(), head, messages);
  changed(wants_records);
  return count;
}

[[gnu::always_inline]] inline bool Wire::end_dash(std::uint32_t wish) noexcept {
  unannounced_ |= wish;
  return (in_.sleeps.load(std::memory_order_relaxed) & wish) == 0 ? end_dash() : flush_and_end_dash();
}

bool Wire::flush_and_end_dash() noexcept {
  flush();
  return end_dash();
}

bool Wire::send_in_full(Head head, const std::byte* rest, std::size_t size) noexcept {
  lock_.leave();
  const BiasedLock::Guard guard(lock_);
  const auto length = static_cast<std::uint32_t>(size);
  const bool split = size > room_behind_head;
  if (size > Lane::largest_payload || peer_ended() || !has_room(split ? length : 0)) return false;
  copy_bytes(split ? writer_.take_ring(length) : writer_.body() + sizeof(head), rest, size);
  std::memcpy(writer_.body(), &head, sizeof(head));
  if (split) {
    writer_.publish_send<Place::split>(spare_number(), length);
  } else {
    writer_.publish_send<Place::cell>(spare_number(), sizeof(head) + length);
  }
  prepare_dashes();
  changed(wants_records);
  return true;
}

/// A message has come. After one of ours, a reply will probably follow; after another of the peer's, more of those.
[[gnu::always_inline]] inline void Wire::foresee() noexcept {
  if (std::exchange(sent_last_, false)) {
    claim_line(writer_.cell_ahead(0));
  } else {
    __builtin_prefetch(reader_.cell_ahead(cells_ahead));
  }
}

Wire::Taken Wire::take(Head unwanted, std::byte* into, std::size_t room, unsigned tries) noexcept {
  if (!dash() || records_per_poll_ != 0) [[unlikely]]
    return take_in_full(unwanted, into, room, tries);
  // The fence of a flush would hold up what comes next, so that waits until the answer is late.
  const Cell* cell = reader_.await(std::min(tries, tries_before_flush));
  if (cell == nullptr) [[unlikely]]
    return take_in_full(unwanted, into, room, tries);
  foresee();
  const std::size_t size = cell->send_length<Place::cell>() - sizeof(Head);
  const auto head = snapshot<Head>(cell->body.data());
  if (size > room_behind_head || size > room || (head & unwanted) != 0) [[unlikely]]
    return take_in_full(unwanted, into, room, 1);
  copy_few_bytes(into, cell->body.data() + sizeof(head), size);
  reader_.consume();
  return end_take({Taken::Found::send, head, size});
}

[[gnu::always_inline]] inline Wire::Taken Wire::end_take(Taken taken) noexcept {
  unannounced_ |= wants_room;
  if ((in_.sleeps.load(std::memory_order_relaxed) & wants_room) != 0) [[unlikely]]
    return flush_and_end_take(taken);
  end_dash();
  return taken;
}

Wire::Taken Wire::flush_and_end_take(Taken taken) noexcept {
  flush_and_end_dash();
  return taken;
}

Wire::Taken Wire::take_in_full(Head unwanted, std::byte* into, std::size_t room, unsigned tries) noexcept {
  using Found = Taken::Found;
  lock_.leave();
  const BiasedLock::Guard guard(lock_);
  records_per_poll_ = 1;
  if (!pair_.ready() || !pair_.receives_polled() || received_bytes_ != 0 || blocked_) return {};
  prepare_dashes();
  if (reader_.peek() == nullptr && (unannounced_ & wants_records) != 0) flush();
  const Cell* cell = reader_.await(tries);
  if (cell == nullptr) return {Found::nothing_yet};
  foresee();
  if (cell->record.place == Place::lent) return take_lent(*cell, unwanted, {into, room});

  const std::size_t in_cell = cell->send_length<Place::cell>() - sizeof(Head);
  const bool split = in_cell > room_behind_head;
  const std::size_t size = split ? cell->send_length<Place::split>() : in_cell;
  const auto head = snapshot<Head>(cell->body.data());
  if (size > Lane::largest_payload || (head & unwanted) != 0) return {};
  if (size > room) return {Found::no_room, head, size};
  const auto length = static_cast<std::uint32_t>(size);
  copy_bytes(into, split ? reader_.ring_at(length) : cell->body.data() + sizeof(head), size);
  reader_.consume(split ? length : 0);
  changed(wants_room);
  records_per_poll_ = 0;
  return {Found::send, head, size};
}

}  // namespace yonder::soft::shm
