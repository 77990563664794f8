#include "cli/files/local_file.hpp"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/descriptor.hpp"
#include "base/extended_attributes.hpp"
#include "cli/files/job.hpp"

namespace yonder::cli::files {
namespace {

std::string path_to_open_file(int file) { return "/proc/self/fd/" + std::to_string(file); }

ExtendedAttributes attributes_of(int file, std::string_view name) {
  const std::string path = path_to_open_file(file);
  std::string room(XATTR_SIZE_MAX, '\0');
  const auto filled = [&](ssize_t size) {
    return room.substr(0, static_cast<std::size_t>(checked_on(name, size)));
  };
  const ssize_t listed = listxattr(path.c_str(), room.data(), room.size());
  if (listed < 0 && errno == EOPNOTSUPP) return {};
  ExtendedAttributes attributes;
  for (const std::string& key : lasting_attribute_names(filled(listed))) {
    attributes[key] = filled(getxattr(path.c_str(), key.c_str(), room.data(), room.size()));
  }
  return attributes;
}

void copy_local_attributes(int old, const struct stat& status, int draft, std::string_view name) {
  struct stat present{};
  checked_on(name, fstat(draft, &present));
  if (present.st_uid != status.st_uid || present.st_gid != status.st_gid) {
    checked_on(name, fchown(draft, status.st_uid, status.st_gid));
  }
  ExtendedAttributes others = attributes_of(draft, name);
  for (const auto& [key, value] : attributes_of(old, name)) {
    const bool same = others.contains(key) && others[key] == value;
    others.erase(key);
    if (!same) checked_on(name, fsetxattr(draft, key.c_str(), value.data(), value.size(), 0));
  }
  for (const auto& other : others) checked_on(name, fremovexattr(draft, other.first.c_str()));
  checked_on(name, fchmod(draft, status.st_mode & ACCESSPERMS));
}

void copy_local_range(int from, int to, off_t offset, off_t end, std::string_view name) {
  std::vector<std::byte> room(in_place_piece);
  while (offset < end) {
    const std::size_t wanted = std::min(room.size(), static_cast<std::size_t>(end - offset));
    const ssize_t size = checked_on(name, pread(from, room.data(), wanted, offset));
    if (size == 0) fail_on_file(name, EIO);
    write_at(to, std::span(room).first(static_cast<std::size_t>(size)), static_cast<std::uint64_t>(offset), name);
    offset += size;
  }
}

}  // namespace

void write_at(int file, std::span<const std::byte> bytes, std::uint64_t offset, std::string_view name) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t size = pwrite(file, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    done += static_cast<std::size_t>(checked_on(name, size));
  }
}

void write_sparsely(int file, std::span<const std::byte> bytes, std::uint64_t offset, std::string_view name) {
  static constexpr std::array<std::byte, 4096> zeros{};
  std::size_t settled = 0;  // Written or skipped.
  for (std::size_t place = 0, size = 0; place < bytes.size(); place += size) {
    size = std::min<std::size_t>(zeros.size() - (offset + place) % zeros.size(), bytes.size() - place);
    if (std::memcmp(&bytes[place], zeros.data(), size) != 0) continue;
    write_at(file, bytes.subspan(settled, place - settled), offset + settled, name);
    settled = place + size;
  }
  write_at(file, bytes.subspan(settled), offset + settled, name);
}

bool imitate_local(int old, const struct stat& status, int draft, std::string_view name) {
  try {
    copy_local_attributes(old, status, draft, name);
    return true;
  } catch (const Error& error) {
    if (!is_refusal(error.native())) throw;
    return false;
  }
}

void overwrite_local(int old, const struct stat& status, int draft, std::string_view name) {
  const std::string path = path_to_open_file(old);
  const Descriptor file(checked_on(name, open(path.c_str(), O_WRONLY | O_CLOEXEC)), "open");
  const off_t size = checked_on(name, lseek(draft, 0, SEEK_END));
  try {
    copy_local_range(draft, file.get(), status.st_size, size, name);
  } catch (const Error&) {
    checked_on(name, ftruncate(file.get(), status.st_size));
    throw;
  }
  copy_local_range(draft, file.get(), 0, std::min(status.st_size, size), name);
  checked_on(name, ftruncate(file.get(), size));
  checked_on(name, fsync(file.get()));
}

}  // namespace yonder::cli::files
