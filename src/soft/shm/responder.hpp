#pragma once

#include "soft/shm/requester.hpp"

namespace yonder::soft::shm {

/// Handles the peer's records, none of which is trusted, and sends the responses that they ask for.
class Responder {
 public:
  Responder(QueuePair& pair, Duplex& duplex, PeerMemory& peer, Requester& requester)
      : pair_(pair), duplex_(duplex), peer_(peer), requester_(requester) {}

  /// Takes up to so many records and bytes, adds the bytes to `moved`, and returns whether any was there.
  bool receive(unsigned most_records, std::size_t most_bytes, std::size_t& moved) noexcept;

  /// Whether no Send is half received, or waits for a receive.
  [[nodiscard]] bool between_sends() const noexcept { return received_bytes_ == 0 && !blocked_; }
  /// The bytes behind the prefix, if the cell holds all of a Send that asks for nothing. Otherwise more than
  /// `room_after_prefix`.
  [[gnu::always_inline]] static std::size_t small_send_size(const Cell& cell) noexcept {
    const auto length = snapshot<std::uint32_t>(&cell.record.length);
    return std::memcmp(&cell.record, &whole_send_in_cell, offsetof(Record, number)) == 0 && cell.record.key == 0
               ? std::size_t{length} - sizeof(device::Prefix)
               : ~std::size_t{0};
  }
  /// `DataPath::receive`, for the lane's next cell. What is wrong with that is left for `receive` to find.
  [[gnu::always_inline]] device::Received match_send(const Cell& cell, device::Prefix mask,
                                                     std::span<std::byte> room) noexcept {
    const auto record = snapshot<Record>(&cell.record);
    Payload payload;
    if (record.kind != Kind::send || !record.last || record.key > send_wants_acknowledgement ||
        find_payload(cell, record, payload) != Fault::none || (needs_acknowledgement(record) && responses_.full()))
        [[unlikely]] {
      return {};
    }
    if (payload.prefix.empty()) {
      if (payload.bytes.size() < sizeof(device::Prefix)) return {};
      payload = {payload.bytes.first(sizeof(device::Prefix)), payload.bytes.subspan(sizeof(device::Prefix))};
    }
    const auto prefix = snapshot<device::Prefix>(payload.prefix.data());
    const std::size_t size = payload.bytes.size();
    if ((prefix & mask) != 0) return {};
    if (size > room.size()) return {device::Received::Status::too_long, prefix, size};
    copy_bytes(room.data(), payload.bytes.data(), size);
    if (needs_acknowledgement(record)) [[unlikely]] {
      if (withdrawn(record)) return {};
      acknowledge(record);
      urgent_ = record.key != 0;
    }
    consume(record);
    return {device::Received::Status::done, prefix, size};
  }

  [[nodiscard]] bool has_work() const noexcept { return !responses_.empty(); }
  /// Whether the peer waits for the acknowledgement that `match_send` has just queued. It says so once.
  bool take_urgency() noexcept { return urgent_ && std::exchange(urgent_, false); }
  /// Sends one record of a response, and adds its bytes to `moved`. False if it has to wait.
  bool advance(std::size_t& moved) noexcept;

  /// A Send waits for a receive.
  [[nodiscard]] bool blocked() const noexcept { return blocked_; }
  void unblock() noexcept { blocked_ = false; }
  /// Stops the queue pair, and leaves word for the peer.
  [[gnu::cold]] void refuse(Fault fault, std::uint16_t number) noexcept;

 private:
  struct Payload {
    Bytes prefix;
    Bytes bytes;
  };

  /// What the peer is owed, in the order of its requests.
  struct Response {
    Kind request;  ///< `write` stands for anything that needs only an acknowledgement.
    std::uint16_t number;
    std::uint32_t key;
    std::uint64_t address_or_value;
    std::uint32_t remaining;
  };

  static bool is_zero_copy(const Record& record) noexcept { return record.place >= Place::arena; }
  static bool needs_acknowledgement(const Record& send) noexcept {
    return is_zero_copy(send) || (send.key & send_wants_acknowledgement) != 0;
  }
  [[gnu::always_inline]] Fault find_payload(const Cell& cell, const Record& record, Payload& payload) noexcept {
    if (record.place == Place::cell) [[likely]] {
      const std::uint32_t offset = record.kind == Kind::write ? sizeof(Operands) : 0;
      if (record.length > sizeof(cell.body) - offset) return Fault::bad_request;
      payload.bytes = {cell.body.data() + offset, record.length};
      return Fault::none;
    }
    if (record.place == Place::ring_after_prefix || record.place == Place::arena_after_prefix)
      payload.prefix = {cell.body.data(), sizeof(device::Prefix)};
    if (is_zero_copy(record)) {
      Fault fault = Fault::none;
      payload.bytes = find_in_arena(cell, record, fault);
      return fault;
    }
    if (record.length > Lane::largest_payload) return Fault::bad_request;
    payload.bytes = {duplex_.reader.ring_at(record.length), record.length};
    return Fault::none;
  }
  Bytes find_in_arena(const Cell& cell, Record record, Fault& fault) noexcept;
  /// Once the peer has ended, its buffers are its own again, so what was copied from them does not count.
  [[nodiscard]] bool withdrawn(const Record& record) const noexcept {
    return is_zero_copy(record) && (order_loads(), duplex_.peer_ended());
  }
  /// The record has passed `find_payload`, or is a Read or an atomic, whose place is its cell.
  void consume(const Record& record) noexcept {
    duplex_.reader.consume(record.place == Place::ring || record.place == Place::ring_after_prefix ? record.length
                                                                                                   : 0);
  }

  Fault take_record(const Cell& cell, const Record& record) noexcept;
  Fault take_send(const Record& record, const Payload& payload) noexcept;
  [[gnu::noinline]] Fault miss_send(const Record& record) noexcept;
  Fault end_send(const Record& record) noexcept;
  [[gnu::noinline]] Fault take_mark(const Record& record, const Operands& operands) noexcept;
  [[gnu::noinline]] Fault take_write(const Record& record, const Operands& operands, Bytes payload) noexcept;
  Fault take_streamed(InboundStream& stream, std::uint64_t address, Bytes payload) noexcept;
  [[gnu::noinline]] Fault take_write_with_immediate(const Record& record, const Operands& operands,
                                                    Bytes payload) noexcept;
  [[gnu::noinline]] Fault take_read(const Record& record, const Operands& operands) noexcept;
  Fault acknowledge(Record record) noexcept { return owe({Kind::write, record.number, 0, 0, 0}); }
  Fault owe(const Response& response) noexcept;

  QueuePair& pair_;
  Duplex& duplex_;
  PeerMemory& peer_;
  Requester& requester_;
  std::uint32_t received_bytes_ = 0;  ///< Of the Send that is coming in.
  bool blocked_ = false;
  bool deferred_ = false;  ///< The record in hand is streamed, and stays for the next poll.
  bool urgent_ = false;
  bool send_wants_acknowledgement_ = false;
  bool dropping_ = false;                       ///< The rest of a Send that found no receive.
  std::optional<std::uint32_t> written_bytes_;  ///< So far, of a Write with immediate data.
  RingQueue<Response> responses_{max_reads_in_flight + 1};
  RingCopier copier_;
};

}  // namespace yonder::soft::shm
