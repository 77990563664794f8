// The confinement. A request reaches a file only through a Node, and a Node comes only from the root, by single
// names, with no symbolic link followed. Before a Node is used, it is checked to be still below the root.
#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/descriptor.hpp"
#include "ninep/messages.hpp"

namespace yonder::ninep::server {

/// What a request's handler throws to answer with an errno.
struct Refusal {
  int number;
};

template <class T>
T or_refuse(T result) {
  if (result < 0) throw Refusal{errno};
  return result;
}

/// Takes the result of a system call.
inline Descriptor own(int result) { return {or_refuse(result), "cannot open a file"}; }

/// A name for a system call. Refuses one that holds a NUL.
std::string terminated(Name text);

/// A file of any type, held by an O_PATH descriptor: it follows renames, and opens nothing.
class Node {
 public:
  explicit Node(Descriptor handle);

  [[nodiscard]] int get() const noexcept { return handle_.get(); }
  /// Its type and identity, which never change, and the rest as it was when the node was made.
  [[nodiscard]] const struct stat& first_status() const noexcept { return first_status_; }
  [[nodiscard]] struct stat status() const;
  [[nodiscard]] bool is(mode_t type) const noexcept { return (first_status_.st_mode & S_IFMT) == type; }
  [[nodiscard]] bool same_as(const struct stat& other) const noexcept;

  /// A path for calls that take no O_PATH descriptor. It leads to this very file, even if that is a symbolic link.
  [[nodiscard]] std::string path() const { return path_of(handle_); }
  static std::string path_of(const Descriptor& file);

 private:
  Descriptor handle_;
  struct stat first_status_;
};

using NodePointer = std::shared_ptr<const Node>;

/// The exported tree. Thread-safe.
class Export {
 public:
  /// Throws an Error.
  Export(const std::string& directory, bool read_only);

  [[nodiscard]] const NodePointer& root() const noexcept { return root_; }
  [[nodiscard]] bool read_only() const noexcept { return read_only_; }
  void require_writable() const;

  /// Refuses a file that has been moved out of the export. Gives its whole path.
  std::string require_inside(const Node& node) const;
  /// A name in a directory, for an *at call. Refuses `.`, `..`, a slash, and a path too long to be checked later.
  [[nodiscard]] std::string entry(const Node& directory, Name name) const;
  /// One step of a walk. `..` of the root is the root.
  [[nodiscard]] NodePointer step(const NodePointer& from, Name name) const;

  struct Place {
    NodePointer directory;
    std::string name;
  };
  /// Where a file is now.
  [[nodiscard]] Place place_of(const Node& node) const;

  Qid qid(const struct stat& status);
  /// Unique across the file systems in the export, and on the root's the inode number itself.
  std::uint64_t identity(dev_t device, std::uint64_t inode);

 private:
  NodePointer root_;
  bool read_only_;
  std::mutex mutex_;
  std::map<std::pair<dev_t, std::uint64_t>, std::uint64_t> prefixes_;
};

}  // namespace yonder::ninep::server
