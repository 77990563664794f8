// Preloaded into a server, this makes its disk slow or faulty for files whose name starts with "slow". The real
// call is always made. Then, for the file F:
//
//   F.hold   while it exists the call does not return, and says so by writing its name to F.held
//   F.fail   if it exists the call fails with EIO
#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstring>

namespace {

// No sanitizer sees this library's own memory, so it uses none that would have to be freed.
class Marker {
 public:
  Marker(int file, const char* suffix) {
    char link[64];
    std::snprintf(link, sizeof(link), "/proc/self/fd/%d", file);
    const long size = syscall(SYS_readlinkat, AT_FDCWD, link, path_, PATH_MAX);
    const char* slash = std::strrchr(path_, '/');
    applies_ = size > 0 && slash != nullptr && std::strncmp(slash, "/slow", 5) == 0;
    if (applies_) std::strcpy(path_ + size, suffix);
  }

  [[nodiscard]] bool exists() const { return applies_ && access(path_, F_OK) == 0; }

  void write(const char* text) const {
    const int file = open(path_, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    syscall(SYS_write, file, text, std::strlen(text));
    close(file);
  }

 private:
  char path_[PATH_MAX + 8]{};
  bool applies_ = false;
};

long after(const char* call, int file, long result) {
  const int saved = errno;
  const Marker hold(file, ".hold");
  if (hold.exists()) Marker(file, ".held").write(call);
  while (hold.exists()) usleep(10'000);
  const bool fails = Marker(file, ".fail").exists();
  errno = fails ? EIO : saved;
  return fails ? -1 : result;
}

}  // namespace

extern "C" {

int fsync(int file) { return static_cast<int>(after("fsync", file, syscall(SYS_fsync, file))); }
int fdatasync(int file) { return static_cast<int>(after("fdatasync", file, syscall(SYS_fdatasync, file))); }

ssize_t pread(int file, void* data, size_t size, off_t offset) {
  return after("pread", file, syscall(SYS_pread64, file, data, size, offset));
}

// A slow file is never in the cache.
ssize_t preadv2(int file, const iovec* pieces, int count, off_t offset, int flags) {
  if (!Marker(file, "").exists()) return syscall(SYS_preadv2, file, pieces, count, offset, 0L, flags);
  errno = EAGAIN;
  return -1;
}
}
