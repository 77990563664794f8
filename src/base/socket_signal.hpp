#pragma once

#include <sys/socket.h>

#include <array>
#include <utility>

#include "base/descriptor.hpp"

namespace yonder {

/// A descriptor that is readable from `raise` until `clear`. Unlike a Signal it may be handed to a program, which
/// chooses whether it blocks. Its owner serialises the calls.
class SocketSignal {
 public:
  SocketSignal() {
    std::array ends{-1, -1};
    socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends.data());
    reader_ = Descriptor(ends[0], "cannot create a socket pair");
    writer_ = Descriptor(ends[1], "cannot create a socket pair");
    // Whoever takes it for the kernel's RDMA device and writes a command gets EPIPE, and no SIGPIPE.
    shutdown(reader_.get(), SHUT_WR);
  }

  [[nodiscard]] int get() const noexcept { return reader_.get(); }
  void raise() noexcept {
    if (!raised_) raised_ = send(writer_.get(), "!", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
  }
  void clear() noexcept {
    char ignored = 0;
    if (std::exchange(raised_, false)) recv(reader_.get(), &ignored, 1, MSG_DONTWAIT);
  }

  /// Waits for one as `read` would, so O_NONBLOCK, SA_RESTART and cancellation apply. It leaves it raised.
  static ssize_t await(int descriptor) {
    char ignored = 0;
    return recv(descriptor, &ignored, 1, MSG_PEEK);
  }

 private:
  Descriptor reader_;
  Descriptor writer_;
  bool raised_ = false;
};

}  // namespace yonder
