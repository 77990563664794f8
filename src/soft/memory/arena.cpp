#include "soft/memory/arena.hpp"

#include <fcntl.h>
#include <sys/sysinfo.h>

#include "base/bytes.hpp"
#include "base/errors.hpp"

namespace yonder::soft {

Arena::Segment::Segment(Arena& arena, std::uint64_t offset, std::size_t size)
    : arena_(arena), offset_(offset), mapping_(arena.file_, offset, size) {}

Arena::Segment::~Segment() {
  fallocate(arena_.file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset_),
            static_cast<off_t>(bytes().size()));
  const std::lock_guard lock(arena_.mutex_);
  arena_.by_address_.erase(address_of(bytes().data()));
}

std::shared_ptr<Arena::Segment> Arena::allocate(std::size_t size) {
  // The kernel would agree to any size, and kill the process when it touches the memory.
  if (struct sysinfo host{}; sysinfo(&host) == 0 && size / host.mem_unit > host.totalram + host.totalswap) {
    throw make_error(Errc::out_of_memory, "cannot allocate {} bytes: that is more memory than this host has", size);
  }
  size = round_up(std::max<std::size_t>(size, 1), page_size());
  std::shared_ptr<Segment> segment;  // Outlives the lock, which its destructor takes.
  const std::lock_guard lock(mutex_);
  const std::uint64_t offset = size % huge_page_size == 0 ? round_up(end_, huge_page_size) : end_;
  grow_shared_file(file_, offset + size);
  end_ = offset + size;
  segment = std::make_shared<Segment>(*this, offset, size);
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
