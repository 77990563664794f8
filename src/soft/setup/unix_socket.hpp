#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <string>
#include <string_view>

#include "base/descriptor.hpp"

namespace yonder::soft {

/// A path, or an abstract name after a zero byte, as system calls take it.
struct UnixAddress {
  /// Throws `invalid_argument` if it is too long.
  explicit UnixAddress(std::string_view name);
  [[nodiscard]] const sockaddr* get() const noexcept { return reinterpret_cast<const sockaddr*>(&native); }

  sockaddr_un native{AF_UNIX, {}};
  socklen_t length;
};

/// Owns the file of a listening Unix socket. Destroy it before the socket.
class SocketFile {
 public:
  /// Binds the socket and makes it listen, for this user alone. It replaces a socket on which nothing listens, and
  /// throws `address_in_use` for any other file.
  SocketFile(const Descriptor& socket, std::string path);
  SocketFile(const SocketFile&) = delete;
  SocketFile& operator=(const SocketFile&) = delete;
  /// Leaves alone a file that has taken this one's place.
  ~SocketFile();

  /// From now on only the permissions of its folders keep users out.
  void open_to_all_users() const;
  [[nodiscard]] dev_t device() const noexcept { return device_; }
  [[nodiscard]] ino_t inode() const noexcept { return inode_; }

 private:
  std::string path_;
  dev_t device_ = 0;
  ino_t inode_ = 0;
};

}  // namespace yonder::soft
