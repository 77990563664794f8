#include "soft/setup/unix_socket.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "base/errors.hpp"
#include "soft/setup/socket.hpp"

namespace yonder::soft {
namespace {

/// Between its bind and its listen a socket looks stale, so listeners that start together take turns. A folder that
/// cannot be read, or that another program keeps locked, is used without.
Descriptor lock_folder_of(const std::string& path) {
  const int opened = open((path.substr(0, path.rfind('/') + 1) + '.').c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (opened < 0) return {};
  Descriptor folder(opened, "cannot open the socket's folder");
  for (int tries = 0; tries < 250 && flock(opened, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return folder;
}

void remove_stale_socket(const std::string& path, const UnixAddress& address) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return;
  const auto in_use = [](const char* why) {
    return Error(Errc::address_in_use, why, Scope::operation, EADDRINUSE);
  };
  if (!S_ISSOCK(status.st_mode)) throw in_use("a file that is not a socket has that path");
  const Descriptor probe = open_socket(AF_UNIX, SOCK_SEQPACKET);
  const int answer = connect(probe.get(), address.get(), address.length) == 0 ? 0 : errno;
  if (answer == EACCES) throw in_use("another user's socket has that path");
  if (answer != ECONNREFUSED && answer != ENOENT) throw in_use("a program listens at that path already");
  if (unlink(path.c_str()) != 0 && errno != ENOENT) throw system_error("cannot remove the stale socket");
}

}  // namespace

UnixAddress::UnixAddress(std::string_view name)
    : length(static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size())) {
  if (name.size() >= sizeof(native.sun_path)) {
    throw make_error(Errc::invalid_argument, "a socket's path has at most {} bytes", sizeof(native.sun_path) - 1);
  }
  name.copy(native.sun_path, name.size());
}

SocketFile::SocketFile(const Descriptor& socket, std::string path) : path_(std::move(path)) {
  const UnixAddress address(path_);
  // Linux gives the file the socket's mode, so it is never open to others by accident.
  if (fchmod(socket.get(), S_IRUSR | S_IWUSR) != 0) throw system_error("cannot protect the socket");
  const Descriptor lock = lock_folder_of(path_);
  remove_stale_socket(path_, address);
  if (bind(socket.get(), address.get(), address.length) != 0) throw system_error("cannot make the socket's file");
  struct stat status{};
  if (lstat(path_.c_str(), &status) != 0 || listen(socket.get(), SOMAXCONN) != 0) {
    const int error = errno;
    unlink(path_.c_str());
    throw system_error("cannot listen on the socket", error);
  }
  device_ = status.st_dev;
  inode_ = status.st_ino;
}

SocketFile::~SocketFile() {
  struct stat status{};
  if (lstat(path_.c_str(), &status) == 0 && status.st_dev == device_ && status.st_ino == inode_)
    unlink(path_.c_str());
}

void SocketFile::open_to_all_users() const {
  if (fchmodat(AT_FDCWD, path_.c_str(), DEFFILEMODE, AT_SYMLINK_NOFOLLOW) != 0)
    throw system_error("cannot open the socket to other users");
}

}  // namespace yonder::soft
