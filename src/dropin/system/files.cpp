// The C library's calls that open a path or ask about it. Any path but those of sysfs.hpp goes on unchanged.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "dropin/system/next.hpp"
#include "dropin/system/sysfs.hpp"

namespace {

namespace sysfs = yonder::dropin::sysfs;
using Kind = sysfs::Node::Kind;

static_assert(sizeof(long) == 8, "a call that ends in 64 is taken for the one that does not");

mode_t mode_argument(int flags, va_list rest) {
  return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

/// Calls `ask` with the path, or with its stand-in.
template <class Ask>
auto about(int folder, const char* path, Ask ask) {
  const auto node = sysfs::find(folder, path);
  return ask(node ? node->stand_in() : path);
}

void describe(const sysfs::Node& node, struct stat& status) {
  status.st_ino = node.inode();
  status.st_nlink = 1;
  status.st_size = static_cast<off_t>(node.text.size());
}

void describe(const sysfs::Node& node, struct statx& status) {
  status.stx_ino = node.inode();
  status.stx_nlink = 1;
  status.stx_size = node.text.size();
  status.stx_attributes = 0;
}

template <class Status, class Ask>
int status_of(int folder, const char* path, Status* status, Ask ask) {
  const auto node = sysfs::find(folder, path);
  const int result = ask(node ? node->stand_in() : path);
  if (result == 0 && node && (node->kind == Kind::file || node->kind == Kind::folder)) describe(*node, *status);
  return result;
}

struct stat* plain(struct stat64* status) { return reinterpret_cast<struct stat*>(status); }

}  // namespace

// Those without noexcept are cancellation points.
extern "C" {

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = mode_argument(flags, rest);
  va_end(rest);
  const auto node = sysfs::find(AT_FDCWD, path);
  return node ? node->open(flags) : YONDER_NEXT(open)(path, flags, mode);
}

int openat(int folder, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = mode_argument(flags, rest);
  va_end(rest);
  const auto node = sysfs::find(folder, path);
  return node ? node->open(flags) : YONDER_NEXT(openat)(folder, path, flags, mode);
}

FILE* fopen(const char* path, const char* mode) {
  const auto node = sysfs::find(AT_FDCWD, path);
  if (!node || node->kind != Kind::file) return YONDER_NEXT(fopen)(node ? node->stand_in() : path, mode);
  const int file = node->open((std::strpbrk(mode, "wa+") == nullptr ? O_RDONLY : O_RDWR) |
                              (std::strchr(mode, 'e') == nullptr ? 0 : O_CLOEXEC));
  FILE* stream = file < 0 ? nullptr : fdopen(file, mode);
  if (file >= 0 && stream == nullptr) close(file);
  return stream;
}

int stat(const char* path, struct stat* status) noexcept {
  return status_of(AT_FDCWD, path, status, [&](const char* real) { return YONDER_NEXT(stat)(real, status); });
}

int lstat(const char* path, struct stat* status) noexcept {
  return status_of(AT_FDCWD, path, status, [&](const char* real) { return YONDER_NEXT(lstat)(real, status); });
}

int fstat(int file, struct stat* status) noexcept {
  return status_of(file, "", status, [&](const char* real) {
    return *real == '\0' ? YONDER_NEXT(fstat)(file, status) : YONDER_NEXT(stat)(real, status);
  });
}

int fstatat(int folder, const char* path, struct stat* status, int flags) noexcept {
  return status_of(folder, path, status,
                   [&](const char* real) { return YONDER_NEXT(fstatat)(folder, real, status, flags); });
}

int statx(int folder, const char* path, int flags, unsigned mask, struct statx* status) noexcept {
  return status_of(folder, path, status,
                   [&](const char* real) { return YONDER_NEXT(statx)(folder, real, flags, mask, status); });
}

int access(const char* path, int mode) noexcept {
  return about(AT_FDCWD, path, [&](const char* real) { return YONDER_NEXT(access)(real, mode); });
}

int euidaccess(const char* path, int mode) noexcept {
  return about(AT_FDCWD, path, [&](const char* real) { return YONDER_NEXT(euidaccess)(real, mode); });
}

int faccessat(int folder, const char* path, int mode, int flags) noexcept {
  return about(folder, path, [&](const char* real) { return YONDER_NEXT(faccessat)(folder, real, mode, flags); });
}

ssize_t readlink(const char* path, char* to, size_t room) noexcept {
  return about(AT_FDCWD, path, [&](const char* real) { return YONDER_NEXT(readlink)(real, to, room); });
}

ssize_t readlinkat(int folder, const char* path, char* to, size_t room) noexcept {
  return about(folder, path, [&](const char* real) { return YONDER_NEXT(readlinkat)(folder, real, to, room); });
}

// This has one version, unlike realpath, and takes null as the newer of those does.
char* __realpath_chk(const char* path, char* to, size_t room) noexcept {
  const auto node = sysfs::find(AT_FDCWD, path);
  if (!node || node->kind == Kind::missing || node->kind == Kind::outside || room < PATH_MAX)
    return YONDER_NEXT(__realpath_chk)(node ? node->stand_in() : path, to, room);
  return to == nullptr ? strdup(node->path.c_str()) : std::strcpy(to, node->path.c_str());
}

// `ls -l` asks for these.
ssize_t getxattr(const char* path, const char* name, void* to, size_t room) noexcept {
  return about(AT_FDCWD, path, [&](const char* real) { return YONDER_NEXT(getxattr)(real, name, to, room); });
}

ssize_t lgetxattr(const char* path, const char* name, void* to, size_t room) noexcept {
  return about(AT_FDCWD, path, [&](const char* real) { return YONDER_NEXT(lgetxattr)(real, name, to, room); });
}

ssize_t listxattr(const char* path, char* to, size_t room) noexcept {
  return about(AT_FDCWD, path, [&](const char* real) { return YONDER_NEXT(listxattr)(real, to, room); });
}

ssize_t llistxattr(const char* path, char* to, size_t room) noexcept {
  return about(AT_FDCWD, path, [&](const char* real) { return YONDER_NEXT(llistxattr)(real, to, room); });
}

// Other names for the same.
[[gnu::alias("open")]] int open64(const char* path, int flags, ...);
[[gnu::alias("openat")]] int openat64(int folder, const char* path, int flags, ...);
FILE* fopen64(const char* path, const char* mode) { return fopen(path, mode); }
char* realpath(const char* path, char* to) noexcept { return __realpath_chk(path, to, PATH_MAX); }
int eaccess(const char* path, int mode) noexcept { return euidaccess(path, mode); }
int stat64(const char* path, struct stat64* status) noexcept { return stat(path, plain(status)); }
int lstat64(const char* path, struct stat64* status) noexcept { return lstat(path, plain(status)); }
int fstat64(int file, struct stat64* status) noexcept { return fstat(file, plain(status)); }
int fstatat64(int folder, const char* path, struct stat64* status, int flags) noexcept {
  return fstatat(folder, path, plain(status), flags);
}

// What programs call that were built with _FORTIFY_SOURCE.
int __open_2(const char* path, int flags) {
  const auto node = sysfs::find(AT_FDCWD, path);
  return node ? node->open(flags) : YONDER_NEXT(__open_2)(path, flags);
}
int __openat_2(int folder, const char* path, int flags) {
  const auto node = sysfs::find(folder, path);
  return node ? node->open(flags) : YONDER_NEXT(__openat_2)(folder, path, flags);
}
int __open64_2(const char* path, int flags) { return __open_2(path, flags); }
int __openat64_2(int folder, const char* path, int flags) { return __openat_2(folder, path, flags); }

// What programs call that were built for glibc before 2.33, as conda's and PyPI's are.
int __xstat(int /*version*/, const char* path, struct stat* status) noexcept { return stat(path, status); }
int __lxstat(int /*version*/, const char* path, struct stat* status) noexcept { return lstat(path, status); }
int __fxstat(int /*version*/, int file, struct stat* status) noexcept { return fstat(file, status); }
int __fxstatat(int /*version*/, int folder, const char* path, struct stat* status, int flags) noexcept {
  return fstatat(folder, path, status, flags);
}
[[gnu::alias("__xstat")]] decltype(__xstat) __xstat64;
[[gnu::alias("__lxstat")]] decltype(__lxstat) __lxstat64;
[[gnu::alias("__fxstat")]] decltype(__fxstat) __fxstat64;
[[gnu::alias("__fxstatat")]] decltype(__fxstatat) __fxstatat64;

}  // extern "C"
