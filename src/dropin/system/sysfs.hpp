// The device's files under /sys/class/infiniband and /dev/infiniband. They exist only in the answers of the C
// library's calls, and an open one is a memfd that has its path for a name.
#pragma once

#include <dirent.h>
#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

namespace yonder::dropin::sysfs {

struct Node {
  /// `outside` is a real path, which was reached from one of ours by "..".
  enum class Kind : std::uint8_t { missing, file, folder, device, outside };

  /// A real path of the same kind and rights, which answers most questions about this one.
  [[nodiscard]] const char* stand_in() const noexcept;
  [[nodiscard]] ino_t inode() const noexcept;
  /// As the system call.
  [[nodiscard]] int open(int flags) const noexcept;

  Kind kind = Kind::missing;
  std::string path;
  std::string text;
};

/// Whether a path starts in one of the two folders. It takes null.
bool is_claimed(const char* path) noexcept;

/// Takes a path as `openat` does, and an empty one for the descriptor itself. For any path that is not ours it
/// gives nothing, and is safe in a signal handler. It keeps errno.
std::optional<Node> find(int folder, const char* path) noexcept;

/// A folder's entry, which stays valid, or null past the last.
dirent* entry_of(const Node& folder, std::size_t index) noexcept;

}  // namespace yonder::dropin::sysfs
