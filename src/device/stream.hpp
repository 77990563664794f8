// Between two soft devices, a connection also carries a stream of bytes each way. Its sender needs no key from the
// receiver, and so no round trip: it posts unconfirmed Writes with a key that is never issued, and addresses that
// count up through the stream.
#pragma once

#include "base/byte_queue.hpp"
#include "yonder/rdma/work.hpp"

namespace yonder::device {

inline constexpr std::uint32_t stream_key = 0;
inline constexpr std::uint64_t stream_start = std::uint64_t{1} << 63;

constexpr bool is_streamed(rdma::Opcode opcode, std::uint32_t key, std::uint64_t address) noexcept {
  return opcode == rdma::Opcode::write && key == stream_key && address >= stream_start;
}

/// The receiving end. Bytes that nobody reads in time go to a buffer, so that they hold up no request behind them.
class StreamReader {
 public:
  /// Has the next bytes fill this registered memory, and returns whether they have. If not, a completion follows.
  /// One read is under way at a time.
  virtual bool read_stream(const rdma::Piece& into) noexcept = 0;
  /// Takes the memory of the latest read back, and gives the bytes that it has got. If those are all, the
  /// completion still comes.
  virtual std::uint32_t withdraw_read() noexcept = 0;

 protected:
  ~StreamReader() = default;
};

struct StreamSetup {
  ByteQueue* buffer;    ///< The device's, until the queue pair is destroyed.
  std::uint64_t limit;  ///< A peer that sends more than this unread is refused.
  std::uint64_t id;     ///< Of the completions, which come to the send queue's completion queue.
};

}  // namespace yonder::device
