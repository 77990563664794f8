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

/// Address space that starts on a huge page, or null if the range could not use those.
void* reserve_aligned(std::uint64_t offset, std::size_t size) noexcept {
  if ((offset | size) % huge_page_size != 0 || size == 0 || size > SIZE_MAX - huge_page_size) return nullptr;
  void* room = mmap(nullptr, size + huge_page_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED) return nullptr;
  const std::size_t before = round_up(address_of(room), huge_page_size) - address_of(room);
  std::byte* start = static_cast<std::byte*>(room) + before;
  if (before > 0) munmap(room, before);
  munmap(start + size, huge_page_size - before);
  return start;
}

struct FileStatus {
  explicit FileStatus(const Descriptor& file) noexcept {
    struct stat status{};
    struct statfs system{};
    // The seals first: once a file cannot shrink, its size holds.
    const int seals = fcntl(file.get(), F_GET_SEALS);
    if (fstat(file.get(), &status) != 0 || fstatfs(file.get(), &system) != 0 || !S_ISREG(status.st_mode)) return;
    on_tmpfs = system.f_type == TMPFS_MAGIC;
    in_memory = on_tmpfs || static_cast<std::uint32_t>(system.f_type) == HUGETLBFS_MAGIC;
    sealed = seals >= 0 && (seals & F_SEAL_SHRINK) != 0;
    immutable = seals >= 0 && (seals & F_SEAL_WRITE) != 0;
    size = static_cast<std::uint64_t>(status.st_size);
    page = static_cast<std::uint64_t>(system.f_bsize);
  }

  bool on_tmpfs = false;
  bool in_memory = false;
  bool sealed = false;
  bool immutable = false;
  std::uint64_t size = 0;
  std::uint64_t page = 0;
};

}  // namespace

std::size_t page_size() noexcept { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

Descriptor create_shared_file(const char* name, std::uint64_t size) {
  Descriptor file(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING),
                  "cannot create shared memory with memfd_create");
  grow_shared_file(file, size);
  if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) throw system_error("cannot seal shared memory");
  return file;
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
  if (const FileStatus status(file); !status.on_tmpfs || !status.sealed || !within(offset, size, status.size)) {
    throw Error(Errc::protocol, "the peer's shared memory is not sealed, or is shorter than it says");
  }
}

FileRange open_adopted_file(const device::AdoptedFile& adopted) {
  const auto refusal = [&](std::string_view why) {
    return make_error(Errc::invalid_argument, "cannot adopt {} bytes at offset {} of descriptor {}: {}",
                      adopted.size, adopted.offset, adopted.descriptor, why);
  };
  const int flags = fcntl(adopted.descriptor, F_GETFL);
  if (flags < 0) throw refusal("it is not open");
  Descriptor file(fcntl(adopted.descriptor, F_DUPFD_CLOEXEC, 0), "cannot duplicate the file's descriptor");
  const FileStatus status(file);
  if (!status.in_memory) throw refusal("it is no memfd, and no file on tmpfs or hugetlbfs; map it, and use adopt");
  if (!within(adopted.offset, adopted.size, status.size))
    throw refusal(fmt::format("the file has {} bytes", status.size));
  if (!status.sealed && !adopted.allow_unsealed) {
    throw refusal("the file can shrink, which would crash its users; add F_SEAL_SHRINK, or set allow_unsealed");
  }
  const bool open_to_write = (flags & O_ACCMODE) == O_RDWR;
  if (adopted.writable &&
      (!open_to_write || (fcntl(file.get(), F_GET_SEALS) & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) != 0))
    throw refusal("it is sealed against writing, or not open for reading and writing; set read_only");
  // /dev/shm may be small, and touching a hole when it is full raises SIGBUS.
  if (status.on_tmpfs && !status.sealed && adopted.writable &&
      fallocate(file.get(), 0, static_cast<off_t>(adopted.offset), static_cast<off_t>(adopted.size)) != 0) {
    throw system_error("cannot allocate the file's pages");
  }
  const std::uint64_t start = adopted.offset / status.page * status.page;
  return {std::move(file), start, round_up(adopted.offset + adopted.size, status.page) - start, adopted.writable};
}

void check_adopted_file(const FileRange& range, bool from_own_user) {
  const FileStatus status(range.file);
  if (!status.in_memory || !within(range.offset, range.length, round_up(status.size, status.page)))
    throw Error(Errc::protocol, "the peer's file did not come, is not in memory, or is shorter than it says");
  // On hugetlbfs even a hole that is punched can fault.
  if (!from_own_user && !(status.on_tmpfs && status.sealed))
    throw Error(Errc::protocol, "another user's file must be a sealed memfd of ordinary pages");
}

Mapping::Mapping(const Descriptor& file, std::uint64_t offset, std::size_t size, bool writable)
    : writable_(writable) {
  map(reserve_aligned(offset, size), MAP_SHARED, file.get(), offset, size);
}

Mapping::Mapping(const FileRange& range) : writable_(range.writable) {
  // Linux before 6.7 refuses a shared mapping of a file with F_SEAL_WRITE, even to read. A private one that is
  // never written shows the same pages, and needs none reserved.
  const bool immutable = !writable_ && FileStatus(range.file).immutable;
  map(nullptr, immutable ? MAP_PRIVATE | MAP_NORESERVE : MAP_SHARED, range.file.get(), range.offset, range.length);
}

Mapping::Mapping(std::size_t size) { map(reserve_aligned(0, size), MAP_PRIVATE | MAP_ANONYMOUS, -1, 0, size); }

void Mapping::map(void* place, int flags, int file, std::uint64_t offset, std::size_t size) {
  if (place != nullptr) flags |= MAP_FIXED;
  void* start =
      mmap(place, size, writable_ ? PROT_READ | PROT_WRITE : PROT_READ, flags, file, static_cast<off_t>(offset));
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
