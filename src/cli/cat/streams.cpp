#include "cli/cat/streams.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <system_error>

#include "cli/status.hpp"

namespace yonder::cli::cat {
namespace {

bool is_ready(int descriptor, short events) {
  pollfd watched{descriptor, events, 0};
  return poll(&watched, 1, 0) > 0;
}

/// With the usual 64 KiB, the programs at a pipe's two ends spend their time waking each other. A refusal is fine.
void widen_pipe(int descriptor) {
  constexpr int wanted = 1 << 20;
  if (fcntl(descriptor, F_GETPIPE_SZ) < wanted) fcntl(descriptor, F_SETPIPE_SZ, wanted);
}

/// `access` is O_RDONLY or O_WRONLY.
bool is_open_for(int descriptor, int access) {
  const int flags = fcntl(descriptor, F_GETFL);
  return (flags & O_PATH) == 0 && ((flags & O_ACCMODE) == access || (flags & O_ACCMODE) == O_RDWR);
}

[[noreturn]] void throw_stream_error(const char* action, std::uint64_t position) {
  const int number = errno;
  throw std::system_error(number, std::generic_category(), fmt::format("{} after {} bytes", action, position));
}

}  // namespace

Input::Input() : terminal_(isatty(STDIN_FILENO) == 1) {
  struct stat status{};
  checked(fstat(STDIN_FILENO, &status), "cannot use standard input");
  if (!is_open_for(STDIN_FILENO, O_RDONLY)) {
    // nohup replaces a terminal with a /dev/null that is open only for writing.
    if (!S_ISCHR(status.st_mode)) throw std::runtime_error("cannot use standard input: it is not open for reading");
    absent_ = true;
  }
  if (S_ISFIFO(status.st_mode)) widen_pipe(STDIN_FILENO);
  if (S_ISREG(status.st_mode)) size_ = std::max<off_t>(status.st_size - lseek(STDIN_FILENO, 0, SEEK_CUR), 0);
  // A background job that reads its terminal then gets EIO, instead of being stopped.
  if (terminal_) std::signal(SIGTTIN, SIG_IGN);
}

std::optional<std::size_t> Input::read(std::span<std::byte> into) {
  if (absent_) return 0;
  if (!size_ && !is_ready(STDIN_FILENO, POLLIN)) return {};
  const ssize_t size = ::read(STDIN_FILENO, into.data(), into.size());
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return {};
  if (size < 0 && errno == EIO && terminal_) return 0;
  if (size < 0) throw_stream_error("cannot read standard input", position_);
  position_ += static_cast<std::uint64_t>(size);
  return size;
}

Output::Output() : terminal_(isatty(STDOUT_FILENO) == 1) {
  struct stat status{};
  checked(fstat(STDOUT_FILENO, &status), "cannot use standard output");
  if (!is_open_for(STDOUT_FILENO, O_WRONLY)) {
    throw std::runtime_error("cannot use standard output: it is not open for writing");
  }
  if (S_ISSOCK(status.st_mode)) kind_ = Kind::socket;
  if (!S_ISFIFO(status.st_mode)) return;
  kind_ = Kind::pipe;
  widen_pipe(STDOUT_FILENO);
  const int again = open("/proc/self/fd/1", O_WRONLY | O_NONBLOCK | O_CLOEXEC);
  if (again >= 0) reopened_ = Descriptor(again, "");
}

ssize_t Output::try_write(std::span<const std::byte> bytes) {
  if (reopened_) return ::write(reopened_.get(), bytes.data(), bytes.size());
  if (kind_ == Kind::socket) return send(STDOUT_FILENO, bytes.data(), bytes.size(), MSG_DONTWAIT);
  if (kind_ == Kind::file) return ::write(STDOUT_FILENO, bytes.data(), bytes.size());
  // Another user's pipe cannot be reopened. When it is ready, it has room for this much.
  if (!is_ready(STDOUT_FILENO, POLLOUT)) return 0;
  return ::write(STDOUT_FILENO, bytes.data(), std::min<std::size_t>(bytes.size(), PIPE_BUF));
}

std::size_t Output::write(std::span<const std::byte> bytes) {
  const ssize_t size = try_write(bytes);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  if (size < 0) fail();
  position_ += static_cast<std::uint64_t>(size);
  return static_cast<std::size_t>(size);
}

void Output::finish() {
  reopened_ = {};
  // `dup2` would swallow the error, and after `close` another thread could take the number.
  if (close(checked(dup(STDOUT_FILENO), "cannot close standard output")) != 0) fail();
  const Descriptor nowhere(open("/dev/null", O_WRONLY | O_CLOEXEC), "cannot open /dev/null");
  checked(dup2(nowhere.get(), STDOUT_FILENO), "cannot close standard output");
}

void Output::fail() const { throw_stream_error("cannot write to standard output", position_); }

}  // namespace yonder::cli::cat
