#include "soft/memory/shared_memory.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/bytes.hpp"
#include "base/errors.hpp"

namespace yonder::soft {
namespace {

/// Address space that starts on a huge page, or null.
void* reserve_aligned(std::size_t size) noexcept {
  if (size == 0 || size > SIZE_MAX - huge_page_size) return nullptr;
  void* room = mmap(nullptr, size + huge_page_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED) return nullptr;
  const std::size_t before = round_up(address_of(room), huge_page_size) - address_of(room);
  std::byte* start = static_cast<std::byte*>(room) + before;
  if (before > 0) munmap(room, before);
  munmap(start + size, huge_page_size - before);
  return start;
}

}  // namespace

std::size_t page_size() noexcept { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

Descriptor create_shared_file(const char* name, std::uint64_t size) {
  Descriptor file(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING),
                  "cannot create shared memory with memfd_create");
  grow_shared_file(file, size);
  if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) throw system_error("cannot seal shared memory");
  return file;
}

bool forbids_shared_memory(const Error& error) noexcept {
  return error.native() == EPERM || error.native() == EACCES || error.native() == ENOSYS || error.native() == EFBIG;
}

void grow_shared_file(const Descriptor& file, std::uint64_t size) {
  // Past this limit the kernel would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    throw Error(
        Errc::limit_reached,
        fmt::format("cannot grow shared memory to {} bytes: files are limited to {}; raise that with ulimit -f",
                    size, limit.rlim_cur),
        Scope::operation, EFBIG);
  }
  if (ftruncate(file.get(), static_cast<off_t>(size)) != 0) throw system_error("cannot grow shared memory");
}

void seal_against_writers(const Descriptor& file) noexcept {
  // Linux before 5.1 lacks this seal. The peer then maps the file read-only of its own accord.
  fcntl(file.get(), F_ADD_SEALS, F_SEAL_FUTURE_WRITE);
}

void check_shared_file(const Descriptor& file, std::uint64_t offset, std::uint64_t size) {
  struct stat status{};
  struct statfs system{};
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file.get(), &status) != 0 ||
      fstatfs(file.get(), &system) != 0 || system.f_type != TMPFS_MAGIC ||
      !within(offset, size, static_cast<std::uint64_t>(status.st_size))) {
    throw Error(Errc::protocol, "the peer's shared memory is not sealed, or is shorter than it says");
  }
}

Mapping::Mapping(const Descriptor& file, std::uint64_t offset, std::size_t size, bool writable) {
  map(file.get(), offset, size, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED);
}

Mapping::Mapping(std::size_t size) { map(-1, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS); }

void Mapping::map(int file, std::uint64_t offset, std::size_t size, int protection, int flags) {
  void* place = (offset | size) % huge_page_size == 0 ? reserve_aligned(size) : nullptr;
  void* start =
      mmap(place, size, protection, place == nullptr ? flags : flags | MAP_FIXED, file, static_cast<off_t>(offset));
  if (start == MAP_FAILED) {
    const int error = errno;
    if (place != nullptr) munmap(place, size);
    throw system_error(file < 0 ? "cannot map memory" : "cannot map shared memory", error);
  }
  madvise(start, size, MADV_DONTFORK);
  bytes_ = {static_cast<std::byte*>(start), size};
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

}  // namespace yonder::soft
