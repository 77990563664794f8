#pragma once

#include <sys/uio.h>

#include <memory>
#include <span>

#include "base/descriptor.hpp"
#include "device/traffic.hpp"
#include "yonder/error.hpp"

namespace yonder::soft::iwarp {

/// The byte stream under a wire. Nothing blocks, and results are those of recv(2) and send(2), with errno.
class Stream {
 public:
  enum class Flush : std::uint8_t {
    now,
    as_record,  ///< Now, and later bytes start a new TCP segment.
    later,      ///< With the next write or `flush`, or when the process ends.
  };

  virtual ~Stream() = default;

  /// After a short read or write, this tells epoll when another may get further.
  [[nodiscard]] virtual const Descriptor& descriptor() const noexcept = 0;
  /// Fills `first`, which may be empty, and then `second`.
  virtual ssize_t read(std::span<std::byte> first, std::span<std::byte> second) noexcept = 0;
  virtual ssize_t write(std::span<iovec> parts, Flush flush) noexcept = 0;
  virtual void flush() noexcept = 0;
  /// It may be repeated. If the stream has broken, a read tells.
  virtual void end_output() noexcept = 0;
  /// What frames should stay inside, or 0 for nothing.
  [[nodiscard]] virtual std::size_t segment_size() const noexcept = 0;
  [[nodiscard]] virtual device::Traffic traffic() const noexcept = 0;
  /// Leaves the handshake out of `traffic`.
  virtual void restart_traffic() noexcept = 0;
  /// Whether there is input that epoll does not show. After a short read there is none.
  [[nodiscard]] virtual bool holds_input() const noexcept { return false; }
  /// After a read that gave nothing: whether bytes came all the same, which it cannot give before more do.
  [[nodiscard]] virtual bool read_advanced() const noexcept { return false; }
  [[nodiscard]] virtual bool encrypts() const noexcept { return false; }
  /// Why a read has failed with this errno.
  [[nodiscard]] virtual Error explain(int error) const noexcept = 0;
};

/// The stream of a TCP socket. A wire needs it connected, with TCP_NODELAY set.
std::unique_ptr<Stream> tcp_stream(Descriptor socket);

}  // namespace yonder::soft::iwarp
