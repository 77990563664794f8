#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "yonder/rdma/completion.hpp"
#include "yonder/rdma/link.hpp"
#include "yonder/rdma/memory.hpp"

namespace yonder::device {
class QueuePair;
}

namespace yonder::rdma {

/// A reliable, connected queue pair. Each of its two queues completes in order, and a request keeps its entry until
/// its completion has been polled. After any failure it stops: what is posted, then or later, completes as
/// `flushed`. Destruction ends all access to posted buffers before it returns, and may drop completions that were
/// not yet polled.
class YONDER_API QueuePair {
 public:
  /// Consumes a resolved link or a request; if it throws, the link is left as it was. Both completion queues belong
  /// to one engine, which reports this queue pair's events with `tag`. Receives may be posted at once.
  QueuePair(const ProtectionDomain& domain, Link&& link, CompletionQueue& sends, CompletionQueue& receives,
            std::uint64_t tag, const QueueLimits& limits = {});
  QueuePair(QueuePair&&) noexcept = default;
  QueuePair& operator=(QueuePair&&) noexcept = default;
  ~QueuePair() = default;

  /// For a resolved link and a request respectively. `established` or `connect_failed` follows.
  void connect(const ConnectOptions& options = {});
  void accept(const ConnectOptions& options = {});
  /// Stops the queue pair and tells the peer, after Sends that have completed. `disconnected` follows.
  void disconnect() noexcept;

  Posted post_send(std::span<const SendRequest> requests) noexcept;
  Posted post_receive(std::span<const ReceiveRequest> requests) noexcept;
  /// Carries out a request within the call, with no completion, if the device can and nothing is queued before it.
  /// Here `inlined` only says that the addresses are plain pointers, and goes with any opcode and size. Returns
  /// false if the request has to be posted instead.
  [[nodiscard]] bool try_now(const SendRequest& request) noexcept;
  /// shm: copies the next Send to `into`, using no receive and no completion, if it is small, fits and starts with
  /// the byte `first`, and all earlier ones have been polled.
  [[nodiscard]] Taken take_now(std::byte first, std::span<std::byte> into) noexcept;

  /// Opens `slice` of `region` to the peer under a fresh `window.key()`, until it is invalidated or revoked or this
  /// queue pair stops. Returns true if that is done, and false if it took a send queue entry and completes as `id`.
  [[nodiscard]] bool bind(MemoryWindow& window, const MemoryRegion& region, std::span<const std::byte> slice,
                          Access access, std::uint64_t id);
  /// Ends the window's key. It returns as `bind` does, and on a NIC is faster than `MemoryWindow::revoke`.
  [[nodiscard]] bool invalidate(MemoryWindow& window, std::uint64_t id);

  /// iwarp: the peer is known to accept frames of 64 KiB across TCP segments, as the soft device does.
  void allow_large_frames() noexcept;

  /// As granted.
  [[nodiscard]] const QueueLimits& limits() const noexcept;
  [[nodiscard]] Transport transport() const noexcept;
  [[nodiscard]] SocketAddress local_address() const noexcept;
  [[nodiscard]] SocketAddress peer_address() const noexcept;

 private:
  std::shared_ptr<device::QueuePair> state_;
};

}  // namespace yonder::rdma
