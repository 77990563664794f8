#include "soft/memory/arena.hpp"

#include <fcntl.h>
#include <sys/sysinfo.h>

#include <algorithm>

#include "base/bytes.hpp"
#include "base/errors.hpp"

namespace yonder::soft {

Arena::Segment::Segment(Arena& arena, std::uint64_t offset, std::size_t size)
    : arena_(arena),
      range_(Ranges{{offset, size}}.extract(offset)),
      mapping_(arena.file_ ? Mapping(arena.file_, offset, size) : Mapping(size)) {}

Arena::Segment::Segment(Arena& arena, FileRange range)
    : adopted(std::move(range)), arena_(arena), mapping_(adopted) {}

Arena::Segment::~Segment() {
  if (range_) arena_.punch(offset(), bytes().size());
  const std::lock_guard lock(arena_.mutex_);
  arena_.by_address_.erase(address_of(bytes().data()));
  arena_.quarantined_.insert(std::move(range_));
  arena_.release_quarantined();
}

Arena::Arena(Descriptor file, std::function<bool()> has_late_writer)
    : file_(std::move(file)), has_late_writer_(std::move(has_late_writer)) {}

void Arena::punch(std::uint64_t offset, std::uint64_t size) const noexcept {
  if (!file_) return;
  fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
            static_cast<off_t>(size));
}

void Arena::release_quarantined() noexcept {
  if (quarantined_.empty() || has_late_writer_()) return;
  while (!quarantined_.empty()) {
    auto range = free_.insert(quarantined_.extract(quarantined_.begin())).position;
    const auto merge_next = [&](Ranges::iterator first) {
      const auto second = std::next(first);
      if (second == free_.end() || first->first + first->second != second->first) return;
      first->second += second->second;
      free_.erase(second);
    };
    merge_next(range);
    if (range != free_.begin()) merge_next(std::prev(range));
  }
}

void Arena::punch_free_ranges() noexcept {
  constexpr int most_calls = 256;
  const std::lock_guard lock(mutex_);
  release_quarantined();
  auto range = free_.lower_bound(next_to_punch_);
  for (int calls = 0; range != free_.end() && calls < most_calls; ++range, ++calls)
    punch(range->first, range->second);
  next_to_punch_ = range == free_.end() ? 0 : range->first;
}

std::shared_ptr<Arena::Segment> Arena::allocate(std::size_t size) {
  // The kernel would agree to any size, and kill the process when it touches the memory.
  if (struct sysinfo host{}; sysinfo(&host) == 0 && size / host.mem_unit > host.totalram + host.totalswap) {
    throw make_error(Errc::out_of_memory, "cannot allocate {} bytes: that is more memory than this host has", size);
  }
  size = round_up(std::max<std::size_t>(size, 1), page_size());
  const std::uint64_t alignment = size % huge_page_size == 0 ? huge_page_size : page_size();
  std::shared_ptr<Segment> segment;  // Outlives the lock, which its destructor takes.
  const std::lock_guard lock(mutex_);
  release_quarantined();
  // The lowest range that fits, which keeps the file short.
  const auto range = std::ranges::find_if(free_, [&](const auto& candidate) {
    return within(round_up(candidate.first, alignment) - candidate.first, size, candidate.second);
  });
  if (range == free_.end()) {
    throw make_error(Errc::limit_reached, "cannot allocate {} bytes: a domain has at most 16 TiB", size);
  }
  const std::uint64_t offset = round_up(range->first, alignment);
  const std::uint64_t end = offset + size;
  // A segment is zeros, whatever a late writer has left in its range.
  if (offset < file_size_) punch(offset, size);
  if (file_ && end > file_size_) {
    grow_shared_file(file_, end);
    file_size_ = end;
  }
  Ranges above;
  if (end < range->first + range->second) above.emplace(end, range->first + range->second - end);
  segment = std::make_shared<Segment>(*this, offset, size);
  range->second = offset - range->first;
  if (range->second == 0) free_.erase(range);
  free_.merge(above);
  by_address_[address_of(segment->bytes().data())] = segment;
  return segment;
}

std::shared_ptr<Arena::Segment> Arena::adopt(FileRange range) {
  auto segment = std::make_shared<Segment>(*this, std::move(range));
  const std::lock_guard lock(mutex_);
  by_address_[address_of(segment->bytes().data())] = segment;
  return segment;
}

std::shared_ptr<Arena::Segment> Arena::find(std::span<const std::byte> memory) {
  const std::uint64_t start = address_of(memory.data());
  std::shared_ptr<Segment> segment;
  {
    const std::lock_guard lock(mutex_);
    const auto after = by_address_.upper_bound(start);
    if (after != by_address_.begin()) segment = std::prev(after)->second.lock();
  }
  if (!segment || !within(start - address_of(segment->bytes().data()), memory.size(), segment->bytes().size())) {
    return nullptr;
  }
  return segment;
}

}  // namespace yonder::soft
