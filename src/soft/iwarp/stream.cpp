#include "soft/iwarp/stream.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/errors.hpp"
#include "soft/setup/socket.hpp"

namespace yonder::soft::iwarp {
namespace {

class TcpStream final : public Stream {
 public:
  explicit TcpStream(Descriptor socket) noexcept : socket_(std::move(socket)) {}

  [[nodiscard]] const Descriptor& descriptor() const noexcept override { return socket_; }

  ssize_t read(std::span<std::byte> first, std::span<std::byte> second) noexcept override {
    if (first.empty()) return after_read(recv(socket_.get(), second.data(), second.size(), MSG_DONTWAIT));
    std::array<iovec, 2> parts{{{first.data(), first.size()}, {second.data(), second.size()}}};
    msghdr message{nullptr, 0, parts.data(), parts.size(), nullptr, 0, 0};
    return after_read(recvmsg(socket_.get(), &message, MSG_DONTWAIT));
  }

  ssize_t write(std::span<iovec> parts, Flush flush) noexcept override {
    const int flags = MSG_NOSIGNAL | MSG_DONTWAIT | (flush == Flush::as_record ? MSG_EOR : 0) |
                      (flush == Flush::later ? MSG_MORE : 0);
    if (parts.size() == 1) return after_write(send(socket_.get(), parts[0].iov_base, parts[0].iov_len, flags));
    const msghdr message{nullptr, 0, parts.data(), parts.size(), nullptr, 0, 0};
    return after_write(sendmsg(socket_.get(), &message, flags));
  }

  /// Setting the option sends what waits, even if it is set already (tcp(7)).
  void flush() noexcept override { set_option(socket_, IPPROTO_TCP, TCP_NODELAY, 1); }
  void end_output() noexcept override { shutdown(socket_.get(), SHUT_WR); }

  [[nodiscard]] std::size_t segment_size() const noexcept override { return option<unsigned>(TCP_MAXSEG); }
  [[nodiscard]] device::Traffic traffic() const noexcept override {
    return {read_ + queued(SIOCINQ), written_, written_ - std::min(written_, queued(SIOCOUTQ)),
            std::chrono::microseconds(option<tcp_info>(TCP_INFO).tcpi_rtt)};
  }
  void restart_traffic() noexcept override { read_ = written_ = 0; }
  [[nodiscard]] Error explain(int error) const noexcept override {
    return system_error("the connection broke", error);
  }

 private:
  ssize_t after_read(ssize_t size) noexcept {
    if (size > 0) read_ += static_cast<std::size_t>(size);
    if (size != 0 || !reset_) return size;
    errno = ECONNRESET;
    return -1;
  }

  ssize_t after_write(ssize_t size) noexcept {
    if (size > 0) written_ += static_cast<std::size_t>(size);
    if (size < 0 && errno == ECONNRESET) reset_ = true;
    return size;
  }

  template <class T>
  [[nodiscard]] T option(int name) const noexcept {
    T value{};
    socklen_t length = sizeof(value);
    getsockopt(socket_.get(), IPPROTO_TCP, name, &value, &length);
    return value;
  }

  [[nodiscard]] std::uint64_t queued(unsigned long request) const noexcept {
    unsigned bytes = 0;
    ioctl(socket_.get(), request, &bytes);
    return bytes;
  }

  Descriptor socket_;
  std::uint64_t read_ = 0;
  std::uint64_t written_ = 0;
  /// The kernel reports a reset only once. If a write has taken that, a read sees what looks like a FIN.
  bool reset_ = false;
};

}  // namespace

std::unique_ptr<Stream> tcp_stream(Descriptor socket) { return std::make_unique<TcpStream>(std::move(socket)); }

}  // namespace yonder::soft::iwarp
