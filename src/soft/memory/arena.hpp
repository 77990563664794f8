#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "soft/memory/shared_memory.hpp"

namespace yonder::soft {

/// The memory of one protection domain, in one sparse memfd. A shm peer gets that file once, and can then map any
/// later segment with no help. Offsets are never reused, so a late write to a freed segment harms nothing.
class Arena {
 public:
  class Segment {
   public:
    Segment(Arena& arena, std::uint64_t offset, std::size_t size);
    Segment(const Segment&) = delete;
    Segment& operator=(const Segment&) = delete;
    ~Segment();

    [[nodiscard]] std::span<std::byte> bytes() const noexcept { return mapping_.bytes(); }
    [[nodiscard]] std::uint64_t offset() const noexcept { return offset_; }

   private:
    Arena& arena_;
    std::uint64_t offset_;
    Mapping mapping_;
  };

  Arena() : file_(create_shared_file("yonder-memory", 0)) {}

  /// Both are thread-safe. The arena outlives its segments.
  std::shared_ptr<Segment> allocate(std::size_t size);
  /// The segment that holds all of `memory`, if any.
  std::shared_ptr<Segment> find(std::span<const std::byte> memory);

  [[nodiscard]] const Descriptor& file() const noexcept { return file_; }

 private:
  Descriptor file_;
  std::mutex mutex_;
  std::uint64_t end_ = 0;
  std::map<std::uint64_t, std::weak_ptr<Segment>> by_address_;
};

}  // namespace yonder::soft
