#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "soft/memory/shared_memory.hpp"

namespace yonder::soft {

/// The memory of one protection domain, in one sparse memfd. A shm peer gets that file once, and can then map any
/// later segment with no help. A freed range of the file is used again only when no peer can still write to it.
/// The files that the application adopts are segments too. Thread-safe. The arena outlives its segments.
class Arena {
  /// Lengths by offset.
  using Ranges = std::map<std::uint64_t, std::uint64_t>;

 public:
  /// Offsets are multiples of the unit and lie below the capacity, so a key's entry holds one in 32 bits.
  static constexpr std::uint64_t unit = 4096;
  static constexpr std::uint64_t capacity = unit << 32;

  class Segment {
   public:
    Segment(Arena& arena, std::uint64_t offset, std::size_t size);
    Segment(Arena& arena, FileRange range);
    Segment(const Segment&) = delete;
    Segment& operator=(const Segment&) = delete;
    ~Segment();

    [[nodiscard]] std::span<std::byte> bytes() const noexcept { return mapping_.bytes(); }
    /// In the arena's file, so not for an adopted one.
    [[nodiscard]] std::uint64_t offset() const noexcept { return range_.key(); }

    /// Of the region that allocated it. That sets it before anything else can know of the memory.
    std::uint32_t key = 0;
    const FileRange adopted{};  ///< It has no file for the arena's own memory.

   private:
    Arena& arena_;
    Ranges::node_type range_;  ///< Made in advance, so that freeing never allocates.
    Mapping mapping_;
  };

  /// With no file, segments are private memory. `has_late_writer` says whether a peer may still be writing under a
  /// key that has been withdrawn; it is called under the arena's lock.
  Arena(Descriptor file, std::function<bool()> has_late_writer);

  std::shared_ptr<Segment> allocate(std::size_t size);
  std::shared_ptr<Segment> adopt(FileRange range);
  /// The segment that holds all of `memory`, if any.
  std::shared_ptr<Segment> find(std::span<const std::byte> memory);
  /// Punches free ranges again, since a peer's access that races with a free makes the kernel refill them. It does
  /// a bounded amount of work, and the next call goes on from there.
  void punch_free_ranges() noexcept;

  [[nodiscard]] const Descriptor& file() const noexcept { return file_; }

 private:
  void punch(std::uint64_t offset, std::uint64_t size) const noexcept;
  /// Under the lock.
  void release_quarantined() noexcept;

  const Descriptor file_;
  const std::function<bool()> has_late_writer_;
  std::mutex mutex_;
  std::uint64_t file_size_ = 0;
  Ranges free_{{0, capacity}};  ///< No two touch.
  Ranges quarantined_;          ///< Freed while there was a late writer.
  std::uint64_t next_to_punch_ = 0;
  std::map<std::uint64_t, std::weak_ptr<Segment>> by_address_;
};

}  // namespace yonder::soft
