// One direction of a shm connection: a ring of cells, and a ring for payloads that do not fit in one. Each side
// keeps its own counters privately and only compares the other's, so no value in shared memory can lead it out of
// bounds.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/bytes.hpp"
#include "device/access_counts.hpp"

namespace yonder::soft::shm {

/// A `mark` goes in front of a Send or Write. Its key is the immediate data, and its first operand has these flags.
enum class Kind : std::uint8_t { send, write, read, fetch_add, compare_swap, response, acknowledgement, mark };
inline constexpr std::uint32_t mark_immediate = 1;
inline constexpr std::uint32_t mark_solicited = 2;
inline constexpr std::uint32_t mark_write = 4;
inline constexpr std::uint32_t mark_invalidate = 8;  ///< The key is one to end, and there is no immediate data.

/// A Send has these flags for a key.
inline constexpr std::uint32_t send_wants_acknowledgement = 1;
inline constexpr std::uint32_t send_is_marked = 2;

/// Where a record's payload is. In two of these a Send's prefix comes first, at the start of the cell's body, which
/// keeps the payload aligned. `arena` is zero-copy: the reader copies straight from the writer's memory.
enum class Place : std::uint8_t { cell, ring, ring_after_prefix, arena, arena_after_prefix };

struct Record {
  Kind kind;
  Place place : 7;
  bool last : 1;
  std::uint16_t number;  ///< The low bits of the request's number.
  std::uint32_t length;  ///< Of this record's payload, or of what a Read asks for.
  std::uint32_t key;
};

/// Up to its number, the record of every Send that fits in one cell.
inline constexpr Record whole_send_in_cell{Kind::send, Place::cell, true, 0, 0, 0};

/// The start of a cell's body, in records other than Sends and responses, and in those whose payload is in the
/// arena.
struct Operands {
  std::uint64_t address;  ///< A Send's prefix is here instead.
  std::uint64_t first;    ///< An atomic's operand, or the payload's address.
  std::uint64_t second;   ///< What an atomic compares with, or the payload's key.
};

/// The compiler may not read shared memory a second time in place of the copy.
template <class T>
T snapshot(const void* shared) noexcept {
  T copy;
  std::memcpy(&copy, shared, sizeof(copy));
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return copy;
}

/// One cache line, so a small message and its flag arrive together.
struct alignas(64) Cell {
  /// The cell's number plus one. The release store publishes the rest, and the payload.
  std::atomic<std::uint32_t> sequence;
  Record record;
  std::array<std::byte, 48> body;
};
static_assert(sizeof(Cell) == 64);

/// What a sleeping side wants to be woken for.
inline constexpr std::uint32_t wants_records = 1;
inline constexpr std::uint32_t wants_room = 2;

/// The most bytes of a Send that fit in its cell behind a prefix.
inline constexpr std::size_t room_after_prefix = sizeof(Cell::body) - 4;

struct Lane {
  static constexpr std::uint32_t cell_count = 512;
  static constexpr std::uint32_t ring_size = 256 << 10;
  static constexpr std::uint32_t largest_payload = 32 << 10;

  // Words that change at different times are two lines apart, since processors fetch lines in pairs.

  /// The reader's counts of cells and ring bytes. The release store hands that room back.
  alignas(128) std::atomic<std::uint64_t> consumed;
  /// Set by the lane's writer before it sleeps. Both sides use read-modify-write on it between changing the lanes
  /// and looking at them, so either the sleeper sees the change or the other side sees the sleeper.
  alignas(128) std::atomic<std::uint32_t> sleeps;
  /// The key with which the writer is changing the reader's memory, or 0. See PeerWriter.
  alignas(128) std::atomic<std::uint32_t> held_key;
  /// Not 0 once the writer has ended the connection. Stored with seq_cst, against the reader's `held_key`.
  alignas(128) std::atomic<std::uint32_t> ended;
  /// What the writer has asked of the reader's memory, most of which the reader never sees. Only for statistics.
  alignas(128) device::AccessCounts accesses;
  alignas(128) std::array<Cell, cell_count> cells;
  alignas(4096) std::array<std::byte, ring_size> ring;

  /// The length of the next payload, with this many bytes left at `from`. Some processors copy a third faster if
  /// both sides start at a cache line, as the ring's payloads do and `malloc`'s blocks do not. So a long run begins
  /// with a short payload, of whole words.
  static std::uint32_t next_payload(const std::byte* from, std::uint32_t left) noexcept {
    if (left <= largest_payload) return left;
    const auto to_line = static_cast<std::uint32_t>(-address_of(from) % 64);
    return to_line != 0 && to_line % 8 == 0 ? to_line : largest_payload;
  }
  /// The count at which a payload starts. It never wraps around the end of the ring.
  static constexpr std::uint32_t start_of_payload(std::uint32_t count, std::uint32_t length) noexcept {
    return count % ring_size + length <= ring_size ? count : static_cast<std::uint32_t>(round_up(count, ring_size));
  }
};

class LaneWriter {
 public:
  explicit LaneWriter(Lane& lane) noexcept : lane_(&lane) {}

  /// Whether there is room for a cell, with this many bytes in the ring.
  [[gnu::always_inline]] bool has_room(std::uint32_t payload = 0) noexcept {
    if (fits(payload)) [[likely]]
      return true;
    consumed_ = lane_->consumed.load(std::memory_order_acquire);
    return fits(payload);
  }

  std::byte* take_ring(std::uint32_t payload) noexcept {
    const std::uint32_t start = Lane::start_of_payload(bytes_, payload);
    bytes_ = start + static_cast<std::uint32_t>(round_up(payload, 64));
    return &lane_->ring[start % Lane::ring_size];
  }

  [[nodiscard]] const Cell* cell_ahead(std::uint32_t count) const noexcept {
    return &lane_->cells[(cells_ + count) % Lane::cell_count];
  }
  [[nodiscard]] std::byte* body() const noexcept { return next_cell().body.data(); }

  [[gnu::always_inline]] void publish(const Record& record) noexcept {
    Cell& cell = next_cell();
    describe(cell, record);
    cell.sequence.store(++cells_, std::memory_order_release);
  }

  /// A whole Send that fits in its cell behind its prefix. There is room.
  [[gnu::always_inline]] void write_small_send(std::uint16_t number, std::uint32_t prefix, Bytes payload) noexcept {
    Cell& cell = next_cell();
    std::memcpy(&cell.record, &whole_send_in_cell, offsetof(Record, number));
    cell.record.number = number;
    cell.record.length = static_cast<std::uint32_t>(4 + payload.size());
    cell.record.key = 0;
    std::memcpy(cell.body.data(), &prefix, 4);
    copy_few_bytes(cell.body.data() + 4, payload.data(), payload.size());
    cell.sequence.store(++cells_, std::memory_order_release);
  }
  /// Any other of at most `Lane::largest_payload` bytes. False if there is no room.
  [[gnu::always_inline]] bool write_send(std::uint16_t number, const std::uint32_t* prefix,
                                         Bytes payload) noexcept {
    const auto length = static_cast<std::uint32_t>(payload.size());
    const bool in_cell = prefix == nullptr && length <= sizeof(Cell::body);
    if (!has_room(in_cell ? 0 : length)) return false;
    if (prefix != nullptr) std::memcpy(body(), prefix, 4);
    copy_bytes(in_cell ? body() : take_ring(length), payload.data(), length);
    const Place place = in_cell ? Place::cell : prefix == nullptr ? Place::ring : Place::ring_after_prefix;
    publish(Record{Kind::send, place, true, number, length, 0});
    return true;
  }

 private:
  [[nodiscard]] Cell& next_cell() const noexcept { return lane_->cells[cells_ % Lane::cell_count]; }
  /// Field by field: a record that is put together first is read back before its parts have been stored.
  [[gnu::always_inline]] static void describe(Cell& cell, const Record& record) noexcept {
    cell.record.kind = record.kind;
    cell.record.place = record.place;
    cell.record.last = record.last;
    cell.record.number = record.number;
    cell.record.length = record.length;
    cell.record.key = record.key;
  }
  /// By what was last seen of the reader.
  [[nodiscard, gnu::always_inline]] bool fits(std::uint32_t payload) const noexcept {
    if (cells_ - static_cast<std::uint32_t>(consumed_) >= Lane::cell_count) return false;
    const std::uint32_t end = Lane::start_of_payload(bytes_, payload) + payload;
    return payload == 0 || end - static_cast<std::uint32_t>(consumed_ >> 32) <= Lane::ring_size;
  }

  Lane* lane_;
  std::uint32_t cells_ = 0;
  std::uint32_t bytes_ = 0;
  std::uint64_t consumed_ = 0;
};

class LaneReader {
 public:
  explicit LaneReader(Lane& lane) noexcept : lane_(lane) {}

  /// The next cell, if it has come. The writer can still change it, so copy each field before checking it.
  [[nodiscard]] const Cell* peek() const noexcept {
    const Cell& cell = lane_.cells[cells_ % Lane::cell_count];
    return cell.sequence.load(std::memory_order_acquire) == cells_ + 1 ? &cell : nullptr;
  }

  [[nodiscard]] const Cell* cell_ahead(std::uint32_t count) const noexcept {
    return &lane_.cells[(cells_ + count) % Lane::cell_count];
  }
  [[nodiscard]] const Cell* await(unsigned tries) const noexcept {
    const Cell& cell = lane_.cells[cells_ % Lane::cell_count];
    const std::uint32_t awaited = cells_ + 1;
    for (; tries > 0; --tries) {
      if (cell.sequence.load(std::memory_order_acquire) == awaited) return &cell;
    }
    return nullptr;
  }

  /// `payload` is at most `Lane::largest_payload`.
  [[nodiscard]] const std::byte* ring_at(std::uint32_t payload) const noexcept {
    return &lane_.ring[Lane::start_of_payload(bytes_, payload) % Lane::ring_size];
  }

  void consume(std::uint32_t payload = 0) noexcept {
    ++cells_;
    if (payload > 0)
      bytes_ = Lane::start_of_payload(bytes_, payload) + static_cast<std::uint32_t>(round_up(payload, 64));
    lane_.consumed.store(std::uint64_t{bytes_} << 32 | cells_, std::memory_order_release);
  }

 private:
  Lane& lane_;
  std::uint32_t cells_ = 0;
  std::uint32_t bytes_ = 0;
};

}  // namespace yonder::soft::shm
