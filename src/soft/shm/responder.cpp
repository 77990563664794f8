#include "soft/shm/responder.hpp"

namespace yonder::soft::shm {

Bytes Responder::find_in_arena(const Cell& cell, Record record, Fault& fault) noexcept {
  const auto operands = snapshot<Operands>(cell.body.data());
  if (record.kind > Kind::write || record.length > DirectAccess::longest_copy ||
      !peer_.look_up(static_cast<std::uint32_t>(operands.second)) ||
      peer_.view().check(0, operands.first, record.length, Access::none) != Fault::none) {
    fault = Fault::bad_request;
    return {};
  }
  if (peer_.reachable()) return {peer_.at(operands.first), record.length};
  fault = Fault::local;
  return {};
}

void Responder::refuse(Fault fault, std::uint16_t number) noexcept {
  duplex_.note_fault(fault, number);
  pair_.stop(refused_here(fault));
}

bool Responder::receive(unsigned most_records, std::size_t most_bytes, std::size_t& moved) noexcept {
  unsigned count = 0;
  for (; count < most_records && moved < most_bytes; ++count) {
    const Cell* cell = duplex_.reader.peek();
    if (cell == nullptr) break;
    const auto record = snapshot<Record>(&cell->record);
    if (withdrawn(record)) break;
    if (const Fault fault = take_record(*cell, record); fault != Fault::none) [[unlikely]]
      refuse(fault, record.number);
    if (blocked_ || deferred_ || !pair_.ready() || withdrawn(record)) [[unlikely]]
      break;
    consume(record);
    if (record.kind != Kind::read) moved += record.length;
  }
  if (count > 0) duplex_.announce_change(wants_room);
  return std::exchange(deferred_, false) || count > 0;
}

inline Fault Responder::take_record(const Cell& cell, const Record& record) noexcept {
  const auto operands = snapshot<Operands>(cell.body.data());
  if (record.kind >= Kind::read && record.kind <= Kind::compare_swap)
    return record.place == Place::cell ? take_read(record, operands) : Fault::bad_request;
  Payload payload;
  if (const Fault fault = find_payload(cell, record, payload); fault != Fault::none) [[unlikely]]
    return fault;
  switch (record.kind) {
    case Kind::send: return take_send(record, payload);
    case Kind::write:
      return written_bytes_ ? take_write_with_immediate(record, operands, payload.bytes)
                            : take_write(record, operands, payload.bytes);
    case Kind::response:
    case Kind::acknowledgement: return requester_.take_response(record, payload.bytes);
    case Kind::mark: return take_mark(record, operands);
    default: return Fault::bad_opcode;
  }
}

inline Fault Responder::take_send(const Record& record, const Payload& payload) noexcept {
  send_wants_acknowledgement_ = send_wants_acknowledgement_ || needs_acknowledgement(record);
  const Receive* receive = dropping_ ? nullptr : pair_.await_receive();
  if (receive == nullptr) [[unlikely]]
    return miss_send(record);
  const auto prefix_size = static_cast<std::uint32_t>(payload.prefix.size());
  if (prefix_size + record.length > receive->local.length - received_bytes_) [[unlikely]] {
    pair_.complete_receive(0, Errc::message_too_large);
    return Fault::too_long;
  }
  if (!pair_.memory().scatter(receive->local, received_bytes_, payload.prefix) ||
      !pair_.memory().scatter(receive->local, received_bytes_ + prefix_size, payload.bytes)) [[unlikely]] {
    pair_.complete_receive(0, Errc::local_access);
    duplex_.note_fault(Fault::local, record.number);
    pair_.stop_for_local_memory({});
    return Fault::none;
  }
  if (withdrawn(record)) return Fault::none;
  received_bytes_ += prefix_size + record.length;
  if (!record.last) return Fault::none;
  pair_.complete_receive(std::exchange(received_bytes_, 0));
  return end_send(record);
}

Fault Responder::miss_send(const Record& record) noexcept {
  blocked_ = !dropping_ && !pair_.drops_unreceived();
  if (blocked_) return Fault::none;
  dropping_ = !record.last;
  if (dropping_) return Fault::none;
  pair_.drop(&rdma::Drops::no_receive);
  return end_send(record);
}

inline Fault Responder::end_send(const Record& record) noexcept {
  return std::exchange(send_wants_acknowledgement_, false) ? acknowledge(record) : Fault::none;
}

Fault Responder::take_mark(const Record& record, const Operands& operands) noexcept {
  Marks& marks = pair_.marks();
  if ((operands.first & mark_immediate) != 0) marks.immediate = record.key;
  marks.solicited = (operands.first & mark_solicited) != 0;
  if ((operands.first & mark_write) != 0) written_bytes_ = 0;
  if ((operands.first & mark_invalidate) == 0) return Fault::none;
  if (!pair_.memory().lets_peer_invalidate(record.key)) return Fault::cannot_invalidate;
  marks.invalidated = record.key;
  return Fault::none;
}

Fault Responder::take_write(const Record& record, const Operands& operands, Bytes payload) noexcept {
  if (device::is_streamed(rdma::Opcode::write, record.key, operands.address) && pair_.stream() != nullptr)
    return take_streamed(*pair_.stream(), operands.address, payload);
  std::byte* to = nullptr;
  const Fault fault = pair_.memory().open(record.key, operands.address, payload.size(), Access::write, to);
  if (fault != Fault::none) return fault;
  if (!is_zero_copy(record)) {
    place_bytes(to, payload.data(), payload.size());
  } else {
    // The peer's Write may end, and its buffer get new contents, while this thread stalls. So bytes are placed only
    // once they are known to have been read before that.
    alignas(64) std::array<std::byte, 8 << 10> staging;
    for (std::size_t done = 0, size = 0; done < payload.size(); done += size) {
      // The last part is at least a word, so that the Write's last word is stored in one piece.
      const std::size_t left = payload.size() - done;
      size = left <= staging.size() ? left : staging.size() / 2;
      std::memcpy(staging.data(), payload.data() + done, size);
      if (withdrawn(record)) return Fault::none;
      place_bytes(to + done, staging.data(), size);
    }
  }
  return record.last ? acknowledge(record) : Fault::none;
}

Fault Responder::take_streamed(InboundStream& stream, std::uint64_t address, Bytes payload) noexcept {
  if (const Fault fault = stream.check(address, payload.size()); fault != Fault::none) return fault;
  if (written_bytes_) return Fault::bad_request;
  for (deferred_ = stream.defers(); !deferred_ && !payload.empty();) {
    const std::span<std::byte> to = stream.space();
    if (to.empty()) return Fault::local;
    const std::size_t size = std::min(to.size(), payload.size());
    std::memcpy(to.data(), payload.data(), size);
    stream.advance_to(address += size);
    payload = payload.subspan(size);
  }
  return Fault::none;
}

Fault Responder::take_write_with_immediate(const Record& record, const Operands& operands, Bytes payload) noexcept {
  if (received_bytes_ != 0) return Fault::bad_sequence;
  const bool unreceived = record.last && pair_.await_receive() == nullptr;
  blocked_ = unreceived && !pair_.drops_unreceived();
  if (blocked_) return Fault::none;
  // No bytes need no key.
  const Fault fault = payload.empty() && record.last ? acknowledge(record) : take_write(record, operands, payload);
  if (fault != Fault::none || withdrawn(record)) return fault;
  *written_bytes_ += record.length;
  if (!record.last) return Fault::none;
  const std::uint32_t length = *std::exchange(written_bytes_, {});
  if (unreceived) {
    pair_.drop(&rdma::Drops::no_receive);
  } else {
    pair_.marks().notice = true;
    pair_.complete_receive(length);
  }
  return Fault::none;
}

/// Or an atomic.
Fault Responder::take_read(const Record& record, const Operands& operands) noexcept {
  const bool read = record.kind == Kind::read;
  std::byte* memory = nullptr;
  const Fault fault = pair_.memory().open(record.key, operands.address, read ? record.length : 8,
                                          read ? Access::read : Access::atomic, memory);
  if (fault != Fault::none) return fault;
  if (read) return owe({Kind::read, record.number, record.key, operands.address, record.length});
  const std::uint64_t before =
      apply_atomic(memory, record.kind == Kind::fetch_add, operands.first, operands.second);
  return owe({record.kind, record.number, 0, before, 8});
}

Fault Responder::owe(const Response& response) noexcept {
  // Any response also acknowledges the requests before it.
  if (!responses_.empty() && responses_[responses_.tail() - 1].request == Kind::write) responses_.pop_back();
  if (responses_.full()) return Fault::bad_sequence;
  responses_.push() = response;
  return Fault::none;
}

bool Responder::advance(std::size_t& moved) noexcept {
  Response& response = responses_.front();
  Record record{response.request == Kind::write ? Kind::acknowledgement : Kind::response,
                Place::cell,
                false,
                response.number,
                Lane::next_payload(pointer_to(response.address_or_value), response.remaining),
                0};
  auto* from = reinterpret_cast<std::byte*>(&response.address_or_value);
  if (response.request == Kind::read) {
    const Fault fault =
        pair_.memory().open(response.key, response.address_or_value, record.length, Access::read, from);
    if (fault != Fault::none) {
      refuse(fault, response.number);
      return false;
    }
  }
  std::byte* to = duplex_.take_room(record, 0);
  if (to == nullptr) return false;
  if (responses_.size() > 1 && responses_[responses_.head() + 1].key == response.key) {
    const std::uint64_t distance = responses_[responses_.head() + 1].address_or_value - response.address_or_value;
    __builtin_prefetch(pointer_to(address_of(from) + distance));  // The next page of a list.
  }
  RingCopier::suits(record.length) ? copier_.copy(to, from, record.length) : fetch_bytes(to, from, record.length);
  duplex_.publish(record);
  moved += record.length;
  response.address_or_value += record.length;
  response.remaining -= record.length;
  if (response.remaining == 0) responses_.pop();
  return true;
}

}  // namespace yonder::soft::shm
