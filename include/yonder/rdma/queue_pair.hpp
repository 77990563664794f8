#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "yonder/rdma/completion.hpp"
#include "yonder/rdma/endpoint.hpp"
#include "yonder/rdma/link.hpp"
#include "yonder/rdma/memory.hpp"
#include "yonder/rdma/shared_receive_queue.hpp"

namespace yonder::device {
class QueuePair;
}

namespace yonder::rdma {

/// For a queue pair that is made without a link.
struct QueuePairOptions {
  QueuePairType type = QueuePairType::reliable;
  QueueLimits limits{};
  /// Takes the place of its own receive queue, whose limits are then ignored.
  const SharedReceiveQueue* shared_receives = nullptr;
  Path path{};
  std::uint32_t queue_key = 0;         ///< Datagrams with another one are dropped.
  std::optional<std::uint32_t> psn{};  ///< Unset draws one at random.
  /// Soft device, connected types: `shm` or `iwarp` alone. Unset takes shm where it reaches the peer.
  std::optional<Transport> transport{};
  /// Soft device, reliable type: a Send completes only once the peer has a receive for it, as on a NIC, and not as
  /// soon as its buffer is free. It has no effect once the queue pair has taken an iwarp link.
  bool confirm_sends = false;
  /// See `ConnectionOptions`. With a key, the datagram type and a verbs device throw `unsupported`.
  std::string_view key_file{};
};

/// A queue pair. Each of its two queues completes in order, and a request keeps its entry until
/// its completion has been polled. After any failure it stops: what is posted, then or later, completes as
/// `flushed`. Destruction ends all access to posted buffers before it returns, and may drop completions that were
/// not yet polled.
class YONDER_API QueuePair {
 public:
  /// Makes a reliable one. It consumes a resolved link or a request; if it throws, the link is left as it was. Both
  /// completion queues belong to one engine, which reports this queue pair's events with `tag`. Receives may be
  /// posted at once.
  QueuePair(const ProtectionDomain& domain, Link&& link, CompletionQueue& sends, CompletionQueue& receives,
            std::uint64_t tag, const QueueLimits& limits = {}, const SharedReceiveQueue* shared_receives = nullptr);
  /// Makes one of any type in the reset state, to be connected by hand. Its endpoint is known at once.
  QueuePair(const ProtectionDomain& domain, CompletionQueue& sends, CompletionQueue& receives, std::uint64_t tag,
            const QueuePairOptions& options = {});
  QueuePair(QueuePair&&) noexcept = default;
  QueuePair& operator=(QueuePair&&) noexcept = default;
  ~QueuePair() = default;

  /// For a resolved link and a request respectively. `established` or `connect_failed` follows.
  void connect(const ConnectOptions& options = {});
  void accept(const ConnectOptions& options = {});
  /// Stops the queue pair and tells the peer, after Sends that have completed. `disconnected` follows. With
  /// requests unfinished it is an abort, and on iWARP those Sends may be lost.
  void disconnect() noexcept;

  /// Makes one move, and never waits for the peer. An illegal one throws `invalid_state` and changes nothing.
  /// `error` flushes what is posted; `reset` forgets it and the peer, but keeps the endpoint and the groups. With a
  /// link, only the move to `error` is legal, and disconnects.
  void move_to(QueuePairState state, const MoveOptions& options = {});
  /// Makes every move from `reset` or `init` to `ready_to_send`.
  void start(const MoveOptions& options = {});
  /// `start`, with this peer. Either side may be first. A wrong endpoint shows when the first request fails.
  void connect_to(const Endpoint& peer, MoveOptions options = {});
  /// Soft device: gives a link to a reliable queue pair in `reset` or `init`, as if it had been made with it. It
  /// keeps its number and its receives.
  void take_link(Link&& link);

  /// Datagram queue pairs: starts or ends receiving what is sent to the group's GID and LID. Attaching twice is the
  /// same as once.
  void attach(const Endpoint& group);
  void detach(const Endpoint& group);

  Posted post_send(std::span<const SendRequest> requests) noexcept;
  Posted post_receive(std::span<const ReceiveRequest> requests) noexcept;
  /// Puts into words why `post_send` has just refused `request` with `error`.
  [[nodiscard]] Error explain(const SendRequest& request, Errc error) const;

  /// Opens `slice` of `region` to the peer under a fresh `window.remote_key()`, until it is invalidated or revoked
  /// or this queue pair stops. Returns true if that is done, and false if it took a send queue entry and completes
  /// as `id`.
  [[nodiscard]] bool bind(MemoryWindow& window, const MemoryRegion& region, std::span<const std::byte> slice,
                          Access access, std::uint64_t id);
  /// Ends the window's key. It returns as `bind` does, and on a NIC is faster than `MemoryWindow::revoke`.
  [[nodiscard]] bool invalidate(MemoryWindow& window, std::uint64_t id);

  /// iwarp, after `established`: the peer is known to be the soft device. Frames may then have 64 KiB and span TCP
  /// segments, which is faster, and which other devices may refuse.
  void assume_soft_peer() noexcept;

  /// As granted.
  [[nodiscard]] const QueueLimits& limits() const noexcept;
  [[nodiscard]] std::uint32_t number() const noexcept;
  [[nodiscard]] QueuePairStatus status() const;
  /// What to give the peer: the `local` of its status.
  [[nodiscard]] Endpoint endpoint() const;
  /// Without a link, the soft device says `iwarp` until it has reached the peer by shm, and for datagrams.
  [[nodiscard]] Transport transport() const noexcept;
  [[nodiscard]] SocketAddress local_address() const noexcept;
  [[nodiscard]] SocketAddress peer_address() const noexcept;

 private:
  friend Internals;
  std::shared_ptr<device::QueuePair> state_;
};

}  // namespace yonder::rdma
