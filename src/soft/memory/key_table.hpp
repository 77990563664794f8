// The keys of one protection domain. The owner writes the table under a lock; its threads and its shm peers read it
// without one. Peers read it as untrusted input.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <unordered_set>
#include <vector>

#include "base/bytes.hpp"
#include "soft/fault.hpp"
#include "yonder/access.hpp"

namespace yonder::soft {

/// Beside the rights of a key: the peer of its queue pair may end it, by a Send with Invalidate.
inline constexpr auto peer_may_invalidate = static_cast<Access>(0x40);

/// What a key opens.
struct KeyFields {
  std::uint64_t address = 0;  ///< How requests name the first byte.
  std::uint64_t length = 0;
  std::uint64_t host = 0;  ///< Where it is in the owner's process.
  /// The rights in the low byte; above them a window's queue pair, or 0 for a region.
  std::uint64_t rights = 0;
  /// Where it is in the arena, and the segment around it. The length is 0 for the caller's own memory, and for an
  /// adopted file, where the offset is from the start of the segment.
  std::uint64_t arena_offset = 0;
  std::uint64_t segment_length = 0;
  std::uint32_t segment_page = 0;  ///< Its offset, in `Arena::unit`.
  /// Of the region that allocated the segment, or 0 in that region's own entry. Peers unmap the segment once that
  /// key is withdrawn.
  std::uint32_t segment_key = 0;

  [[nodiscard]] bool in_adopted_file() const noexcept { return segment_length == 0 && segment_key != 0; }
};

/// Tells whether a key that was looked up is still live.
struct KeyGuard {
  static constexpr std::atomic<std::uint64_t> never{1};

  const std::atomic<std::uint64_t>* word = &never;
  std::uint64_t stamp = 0;

  [[nodiscard]] bool live() const noexcept { return word->load(std::memory_order_seq_cst) == stamp; }
  bool operator==(const KeyGuard&) const = default;
};

/// A private copy of one entry, kept as a cache.
struct KeyView : KeyFields {
  KeyGuard guard;

  [[nodiscard]] bool is(std::uint32_t key) const noexcept {
    return static_cast<std::uint32_t>(guard.stamp) == key && guard.live();
  }

  /// `queue_pair` is 0 for local use, which windows do not allow.
  [[nodiscard]] Fault check(std::uint64_t queue_pair, std::uint64_t start, std::uint64_t size,
                            Access wanted) const noexcept {
    if (rights >> 8 != 0 && rights >> 8 != queue_pair) [[unlikely]]
      return Fault::bad_key;
    if (!within(start - address, size, length)) [[unlikely]]
      return Fault::out_of_bounds;
    if (!allows(static_cast<Access>(rights), wanted)) [[unlikely]]
      return Fault::no_right;
    return Fault::none;
  }
};

/// The table as it lies in shared memory. Keys are random, so their low bits index a sparse directory of dense
/// entries. A tagged key, whose low byte its owner chooses, is indexed by the bits above that.
struct KeyTable {
  static constexpr std::size_t cells = 1 << 16;
  static constexpr std::uint32_t max_keys = 60'000;
  /// Beyond those, for the library's own keys, so that a program at the limit can still connect and send.
  static constexpr std::uint32_t reserved_keys = 5'000;

  struct alignas(64) Entry {
    /// A serial number above the key, or 0. It guards the fields like a sequence lock: all stores are releases and
    /// all loads acquires. It is cleared with seq_cst, against a reader's announcement that it is using the key.
    std::atomic<std::uint64_t> stamp;
    std::array<std::atomic<std::uint64_t>, sizeof(KeyFields) / 8> fields;
  };

  std::array<std::atomic<std::uint16_t>, cells> directory;  ///< Entry 0 is never live.
  std::array<Entry, cells> entries;
  /// Counts the segments' own keys that have been withdrawn. The release store follows the withdrawal.
  std::atomic<std::uint64_t> segments_freed;

  /// Makes `view` that of `key`, unless the key is not live.
  bool look_up(std::uint32_t key, KeyView& view) const noexcept { return view.is(key) || load(key, view); }
  bool load(std::uint32_t key, KeyView& view) const noexcept;
  [[nodiscard]] bool is_live(std::uint32_t key) const noexcept;

 private:
  bool load_from(std::uint32_t cell, std::uint32_t key, KeyView& view) const noexcept;
};

/// Writes a table. A key is never 0, is hard to guess, and does not come again until 2^32 have been drawn.
class KeyIssuer {
 public:
  using Secret = std::array<std::uint64_t, 6>;
  static Secret random_secret();

  KeyIssuer(KeyTable& table, const Secret& secret) noexcept : table_(table), secret_(secret) {}

  std::uint32_t issue(const KeyFields& fields);
  void withdraw(std::uint32_t key) noexcept;
  /// Makes a live key open something else.
  void change(std::uint32_t key, const KeyFields& fields) noexcept;

  /// Sets aside the 256 keys that differ from the result only in their tag, the low byte. None of them is live.
  std::uint32_t reserve_tagged();
  /// Makes this one of them the only live one, or with null leaves none.
  void set_tagged(std::uint32_t key, const KeyFields* fields) noexcept;
  void release_tagged(std::uint32_t key) noexcept;

 private:
  std::uint32_t draw() noexcept;
  void make_room(bool internal);
  [[nodiscard]] bool is_free(std::uint32_t cell) const noexcept;
  void take_entry(std::uint32_t cell) noexcept;
  void rewrite(std::uint32_t cell, std::uint32_t key, const KeyFields* fields) noexcept;

  KeyTable& table_;
  Secret secret_;
  std::uint64_t drawn_ = 0;
  std::uint64_t reused_ = 0;  ///< Counts changes and tagged keys. With `drawn_`, it makes a stamp's serial number.
  std::unordered_set<std::uint32_t> tagged_;  ///< Without their tags.
  std::uint32_t used_ = 0;
  std::vector<std::uint16_t> free_;
};

}  // namespace yonder::soft
