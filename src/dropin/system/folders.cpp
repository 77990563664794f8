// The C library's calls that list a folder. For one of sysfs.hpp, the stream is a real one whose descriptor has
// been replaced by the folder's memfd. That file's offset counts the entries read, so closedir, dirfd and rewinddir
// work as they are.
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "dropin/system/next.hpp"
#include "dropin/system/sysfs.hpp"

namespace {

namespace sysfs = yonder::dropin::sysfs;

bool is_our_folder(const std::optional<sysfs::Node>& node) {
  return node && node->kind == sysfs::Node::Kind::folder;
}

DIR* stream_for(int memfd, const sysfs::Node& folder) {
  const int kept = fcntl(memfd, F_DUPFD_CLOEXEC, 0);
  if (kept < 0) return nullptr;
  const int real = open(folder.stand_in(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  DIR* stream = real >= 0 && dup3(real, memfd, O_CLOEXEC) >= 0 ? YONDER_NEXT(fdopendir)(memfd) : nullptr;
  const int error = errno;
  dup3(kept, memfd, O_CLOEXEC);
  close(kept);
  if (real >= 0) close(real);
  errno = error;
  return stream;
}

}  // namespace

extern "C" {

DIR* fdopendir(int folder) {
  const auto node = sysfs::find(folder, "");
  return is_our_folder(node) ? stream_for(folder, *node) : YONDER_NEXT(fdopendir)(folder);
}

DIR* opendir(const char* path) {
  const auto node = sysfs::find(AT_FDCWD, path);
  if (!is_our_folder(node)) return YONDER_NEXT(opendir)(node ? node->stand_in() : path);
  const int memfd = node->open(O_RDONLY | O_CLOEXEC);
  DIR* stream = memfd < 0 ? nullptr : stream_for(memfd, *node);
  if (memfd >= 0 && stream == nullptr) close(memfd);
  return stream;
}

dirent* readdir(DIR* stream) {
  const int error = errno;
  if (dirent* entry = YONDER_NEXT(readdir)(stream)) return entry;
  const auto node = errno == ENOTDIR ? sysfs::find(dirfd(stream), "") : std::nullopt;
  if (!is_our_folder(node)) return nullptr;
  dirent* entry = sysfs::entry_of(*node, static_cast<std::size_t>(lseek(dirfd(stream), 1, SEEK_CUR) - 1));
  errno = error;
  return entry;
}

int scandir(const char* path, dirent*** out, int (*wanted)(const dirent*),
            int (*compare)(const dirent**, const dirent**)) {
  const auto node = sysfs::find(AT_FDCWD, path);
  if (!is_our_folder(node)) return YONDER_NEXT(scandir)(node ? node->stand_in() : path, out, wanted, compare);
  std::size_t room = 0;
  while (sysfs::entry_of(*node, room) != nullptr) ++room;
  auto** list = static_cast<dirent**>(std::calloc(room + 1, sizeof(dirent*)));
  if (list == nullptr) return -1;
  std::size_t count = 0;
  for (std::size_t i = 0; i < room; ++i) {
    const dirent* entry = sysfs::entry_of(*node, i);
    if (entry == nullptr || (wanted != nullptr && wanted(entry) == 0)) continue;
    if (void* copy = std::malloc(sizeof(dirent))) {
      list[count++] = static_cast<dirent*>(std::memcpy(copy, entry, sizeof(dirent)));
      continue;
    }
    while (count > 0) std::free(list[--count]);
    std::free(list);
    return -1;
  }
  if (compare != nullptr) {
    std::sort(list, list + count,
              [&](const dirent* left, const dirent* right) { return compare(&left, &right) < 0; });
  }
  *out = list;
  return static_cast<int>(count);
}

int glob(const char* pattern, int flags, int (*on_error)(const char*, int), glob_t* found) noexcept {
  if ((flags & GLOB_ALTDIRFUNC) != 0 || !sysfs::is_claimed(pattern)) {
    return YONDER_NEXT(glob, "GLIBC_2.27")(pattern, flags, on_error, found);
  }
  found->gl_opendir = [](const char* path) -> void* { return opendir(path); };
  found->gl_readdir = [](void* stream) { return readdir(static_cast<DIR*>(stream)); };
  found->gl_closedir = [](void* stream) { closedir(static_cast<DIR*>(stream)); };
  found->gl_stat = stat;
  found->gl_lstat = lstat;
  return YONDER_NEXT(glob, "GLIBC_2.27")(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
}

// Other names for the same.
dirent64* readdir64(DIR* stream) { return reinterpret_cast<dirent64*>(readdir(stream)); }

int scandir64(const char* path, dirent64*** out, int (*wanted)(const dirent64*),
              int (*compare)(const dirent64**, const dirent64**)) {
  return scandir(path, reinterpret_cast<dirent***>(out), reinterpret_cast<int (*)(const dirent*)>(wanted),
                 reinterpret_cast<int (*)(const dirent**, const dirent**)>(compare));
}

int glob64(const char* pattern, int flags, int (*on_error)(const char*, int), glob64_t* found) noexcept {
  return glob(pattern, flags, on_error, reinterpret_cast<glob_t*>(found));
}

}  // extern "C"
