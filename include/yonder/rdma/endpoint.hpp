// What queue pairs need to find each other without a connection manager.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "yonder/access.hpp"
#include "yonder/address.hpp"
#include "yonder/tuning.hpp"

namespace yonder::rdma {

/// Queue pair numbers and packet sequence numbers have 24 bits.
inline constexpr std::uint32_t max_number = 0xff'ffff;
/// The queue pair number of every multicast group.
inline constexpr std::uint32_t multicast_number = max_number;

/// The address of a port or a multicast group. On RoCE and the soft device it is an IP address.
struct YONDER_API Gid {
  std::array<std::uint8_t, 16> bytes{};

  /// IPv4 is mapped into IPv6. The port is ignored.
  static Gid of(const SocketAddress& address) noexcept;
  [[nodiscard]] SocketAddress address() const noexcept;
  [[nodiscard]] bool is_multicast() const noexcept;

  bool operator==(const Gid&) const = default;
};

/// All that a peer has to know of a queue pair.
struct YONDER_API Endpoint {
  std::uint16_t lid = 0;  ///< InfiniBand only.
  Gid gid{};
  std::uint32_t number = 0;
  std::uint32_t psn = 0;  ///< The sequence number of the first packet that it sends.

  /// `LID:NUMBER:PSN:GID`, in 4, 6, 6 and 32 hexadecimal digits, as rdma-core's `ibv_rc_pingpong` sends it.
  [[nodiscard]] std::string to_string() const;
  /// Ignores letter case, a byte order mark and surrounding blanks. Throws `invalid_argument`, naming the field.
  static Endpoint parse(std::string_view text);

  bool operator==(const Endpoint&) const = default;
};

/// Where packets leave this host.
struct Path {
  std::uint8_t port = 1;
  /// Among the port's `gids`. Unset, the device takes its best. The soft device then also listens on every address
  /// of the host, and otherwise on this one alone.
  std::optional<std::uint32_t> gid_index{};
  /// InfiniBand: chooses among the port's LIDs, and is below 2 to the power of its `lmc`.
  std::uint8_t source_path_bits = 0;
  std::uint8_t hop_limit = 64;
};

enum class QueuePairType : std::uint8_t {
  reliable,    ///< RC: every opcode.
  unreliable,  ///< UC: Sends and Writes to one peer. A Send that finds no receive is dropped.
  datagram,    ///< UD: Sends of at most one MTU, to any peer or group.
};

/// The legal moves are one step forward, from `init` or `ready_to_send` to itself, and from anywhere to `reset` or
/// `error`. Receives may be posted from `init` on, and sends from `ready_to_send` on.
enum class QueuePairState : std::uint8_t { reset, init, ready_to_receive, ready_to_send, error };

YONDER_API std::string_view to_string(QueuePairType type) noexcept;
YONDER_API std::string_view to_string(QueuePairState state) noexcept;

/// Each field names the moves that read it.
struct MoveOptions {
  /// To `ready_to_receive`, for the connected types, which need it.
  std::optional<Endpoint> peer{};
  /// To `init`, `ready_to_receive` and `ready_to_send`: replaces the queue key.
  std::optional<std::uint32_t> queue_key{};
  /// From `ready_to_receive` to `ready_to_send`: replaces the PSN of this side's endpoint.
  std::optional<std::uint32_t> psn{};
  /// To `ready_to_receive`: what the peer may do at all, whatever keys it has.
  Access access = Access::read | Access::write | Access::atomic;
  /// This and the rest: to `ready_to_receive` and `ready_to_send`. It is lowered to what the device allows.
  std::uint32_t reads_in_flight = 128;
  /// About how long a request waits for a peer that is not ready or not there.
  std::chrono::milliseconds timeout{10'000};
  Tuning tuning{};
};

/// What an unreliable or datagram queue pair has thrown away. Only the soft device counts.
struct Drops {
  std::uint64_t stray = 0;  ///< UDP packets that are not datagrams for this queue pair.
  std::uint64_t wrong_queue_key = 0;
  std::uint64_t no_receive = 0;
  std::uint64_t too_long = 0;  ///< Datagrams that did not fit the next receive.
  std::uint64_t unsent = 0;    ///< Requests that had no route, or whose peer had gone.

  bool operator==(const Drops&) const = default;
};

struct QueuePairStatus {
  QueuePairType type{};
  QueuePairState state{};
  Endpoint local{};
  /// Once known. After a connection manager's handshake, what the transport does not tell is 0.
  std::optional<Endpoint> peer{};
  std::uint32_t mtu = 0;  ///< The largest datagram.
  std::uint32_t queue_key = 0;
  Drops drops{};
  /// While it is connected: see their namesakes in `Connection`.
  bool authenticated = false;
  bool encrypted = false;
};

}  // namespace yonder::rdma
