// The shm wire's handling of the peer's records, none of which is trusted.
#include "soft/shm/wire.hpp"

namespace yonder::soft::shm {

inline Fault Wire::find_payload(const Cell& cell, const Record& record, const Operands& operands,
                                Bytes& payload) noexcept {
  if (record.place == Place::cell) [[likely]] {
    const std::uint32_t offset = record.kind == Kind::write ? sizeof(Operands) : 0;
    if (record.length > room_in_cell - offset) return Fault::bad_request;
    payload = {cell.body.data() + offset, record.length};
  } else if (record.place <= Place::split) {
    if (record.length > Lane::largest_payload) return Fault::bad_request;
    payload = {reader_.ring_at(record.length), record.length};
  } else {
    if (record.kind > Kind::write || record.length > piece_size ||
        !peer_.look_up(static_cast<std::uint32_t>(operands.second)) ||
        peer_.view().check(0, operands.first, record.length, Access::none) != Fault::none) {
      return Fault::bad_request;
    }
    if (!peer_.reachable()) return Fault::local;
    payload = {peer_.at(operands.first), record.length};
  }
  return Fault::none;
}

/// Once the peer has ended, its buffers are its own again, so what was copied from them does not count.
inline bool Wire::withdrawn(const Record& record) const noexcept {
  if (record.place <= Place::split) [[likely]]
    return false;
  order_loads();
  return peer_ended();
}

inline Fault Wire::take_send(const Cell& cell, const Record& record, Bytes payload) noexcept {
  send_wants_answer_ = send_wants_answer_ || record.place > Place::split || (record.key & send_wants_answer) != 0;
  const Receive* receive = dropping_ ? nullptr : pair_.await_receive();
  if (receive == nullptr) [[unlikely]]
    return miss_send(record);
  const Bytes head(cell.body.data(),
                   record.place == Place::split || record.place == Place::lent ? sizeof(Head) : 0);
  if (head.size() + record.length > receive->local.length - received_bytes_) [[unlikely]] {
    pair_.complete_receive(0, Errc::message_too_large);
    return Fault::too_long;
  }
  const auto head_size = static_cast<std::uint32_t>(head.size());
  if (!pair_.memory().scatter(receive->local, received_bytes_, head) ||
      !pair_.memory().scatter(receive->local, received_bytes_ + head_size, payload)) [[unlikely]] {
    pair_.complete_receive(0, Errc::local_access);
    pair_.stop_for_local_memory({});
    return Fault::none;
  }
  if (withdrawn(record)) return Fault::none;
  received_bytes_ += head_size + record.length;
  if (!record.last) return Fault::none;
  pair_.complete_receive(std::exchange(received_bytes_, 0));
  return std::exchange(send_wants_answer_, false) ? owe({Kind::write, record.number, 0, 0, 0}) : Fault::none;
}

/// What is wrong with it is left for a poll to find.
Wire::Taken Wire::take_lent(const Cell& cell, Head unwanted, std::span<std::byte> room) noexcept {
  const auto record = snapshot<Record>(&cell.record);
  const auto operands = snapshot<Operands>(cell.body.data());
  const auto head = snapshot<Head>(cell.body.data());
  Bytes payload;
  if (record.kind != Kind::send || record.place != Place::lent || !record.last || (head & unwanted) != 0 ||
      (record.key & ~send_wants_answer) != 0 || answers_.full() || withdrawn(record) ||
      find_payload(cell, record, operands, payload) != Fault::none) {
    return {};
  }
  if (payload.size() > room.size()) return {Taken::Found::no_room, head, payload.size()};
  copy_bytes(room.data(), payload.data(), payload.size());
  if (withdrawn(record)) return {};
  reader_.consume();
  changed(wants_room);
  owe({Kind::write, record.number, 0, 0, 0});
  if (record.key != 0) transmit();
  records_per_poll_ = 0;
  return {Taken::Found::send, head, payload.size()};
}

Fault Wire::miss_send(const Record& record) noexcept {
  blocked_ = !dropping_ && !pair_.drops_unreceived();
  if (blocked_) return Fault::none;
  dropping_ = !record.last;
  if (dropping_) return Fault::none;
  pair_.drop(&rdma::Drops::no_receive);
  return std::exchange(send_wants_answer_, false) ? owe({Kind::write, record.number, 0, 0, 0}) : Fault::none;
}

void Wire::take_mark(const Record& record, const Operands& operands) noexcept {
  Marks& marks = pair_.marks();
  if ((operands.first & mark_immediate) != 0) marks.immediate = record.key;
  marks.solicited = (operands.first & mark_solicited) != 0;
  if ((operands.first & mark_write) != 0) noticed_ = 0;
}

bool Wire::receive() noexcept {
  bool worked = false;
  std::size_t moved = 0;
  for (unsigned left = records_per_poll_; left > 0 && moved < turn_budget(); --left) {
    const Cell* cell = reader_.peek();
    if (cell == nullptr) break;
    const auto record = snapshot<Record>(&cell->record);
    const auto operands = snapshot<Operands>(cell->body.data());
    if (withdrawn(record)) break;

    const bool question = record.kind >= Kind::read && record.kind <= Kind::compare_swap;
    Bytes payload;
    Fault fault = question ? take_question(record, operands) : find_payload(*cell, record, operands, payload);
    if (fault == Fault::none && !question) {
      switch (record.kind) {
        case Kind::send: fault = take_send(*cell, record, payload); break;
        case Kind::write: fault = take_write(record, operands, payload); break;
        case Kind::response:
        case Kind::acknowledgement: fault = take_answer(record, payload); break;
        case Kind::mark: take_mark(record, operands); break;
        default: fault = Fault::bad_opcode;
      }
    }
    if (fault != Fault::none) [[unlikely]]
      refuse(fault, record.number);
    if (blocked_ || !pair_.ready() || withdrawn(record)) [[unlikely]]
      break;
    reader_.consume(record.place == Place::ring || record.place == Place::split
                        ? static_cast<std::uint32_t>(payload.size())
                        : 0);
    moved += payload.size();
    worked = true;
  }
  note_moved(moved);
  if (worked) changed(wants_room);
  return worked;
}

inline Fault Wire::place_write(const Record& record, const Operands& operands, Bytes payload) noexcept {
  std::byte* to = nullptr;
  const Fault fault = pair_.memory().open(record.key, operands.address, payload.size(), Access::write, to);
  if (fault != Fault::none) return fault;
  // The last bytes tell a watcher that the Write is whole, so they are stored only if it is.
  std::array<std::byte, 8> last{};
  const std::size_t tail = std::min(payload.size(), last.size());
  const std::size_t body = payload.size() - tail;
  copy_bytes(to, payload.data(), body);
  copy_bytes(last.data(), payload.data() + body, tail);
  if (withdrawn(record)) return Fault::none;
  place_bytes(to + body, last.data(), tail);
  return record.last ? owe({Kind::write, record.number, 0, 0, 0}) : Fault::none;
}

Fault Wire::take_write(const Record& record, const Operands& operands, Bytes payload) noexcept {
  return noticed_ ? take_notice(record, operands, payload) : place_write(record, operands, payload);
}

Fault Wire::take_notice(const Record& record, const Operands& operands, Bytes payload) noexcept {
  if (received_bytes_ != 0) return Fault::bad_sequence;
  const bool unreceived = record.last && pair_.await_receive() == nullptr;
  blocked_ = unreceived && !pair_.drops_unreceived();
  if (blocked_) return Fault::none;
  // No bytes need no key.
  const Fault fault = payload.empty() && record.last ? owe({Kind::write, record.number, 0, 0, 0})
                                                     : place_write(record, operands, payload);
  if (fault != Fault::none || withdrawn(record)) return fault;
  *noticed_ += record.length;
  if (!record.last) return Fault::none;
  const std::uint32_t length = *std::exchange(noticed_, {});
  if (unreceived) {
    pair_.drop(&rdma::Drops::no_receive);
  } else {
    pair_.marks().notice = true;
    pair_.complete_receive(length);
  }
  return Fault::none;
}

Fault Wire::take_question(const Record& record, const Operands& operands) noexcept {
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

Fault Wire::owe(const Answer& answer) noexcept {
  // Any answer also acknowledges the requests before it.
  if (!answers_.empty() && answers_[answers_.tail() - 1].request == Kind::write) {
    answers_[answers_.tail() - 1] = answer;
    return Fault::none;
  }
  if (answers_.full()) return Fault::bad_sequence;
  answers_.push() = answer;
  return Fault::none;
}

bool Wire::advance_answer() noexcept {
  Answer& answer = answers_.front();
  Record record{answer.request == Kind::write ? Kind::acknowledgement : Kind::response,
                Place::cell,
                false,
                answer.number,
                std::min(answer.remaining, Lane::largest_payload),
                0};
  auto* from = reinterpret_cast<std::byte*>(&answer.address_or_value);
  if (answer.request == Kind::read) {
    const Fault fault = pair_.memory().open(answer.key, answer.address_or_value, record.length, Access::read, from);
    if (fault != Fault::none) {
      refuse(fault, answer.number);
      return false;
    }
  }
  std::byte* to = take_room(record, 0);
  if (to == nullptr) return false;
  record.length == Lane::largest_payload ? copier_.copy(to, from, record.length)
                                         : fetch_bytes(to, from, record.length);
  publish(record);
  moved_ += record.length;
  answer.address_or_value += record.length;
  answer.remaining -= record.length;
  if (answer.remaining == 0) answers_.pop();
  return true;
}

}  // namespace yonder::soft::shm
