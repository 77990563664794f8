// Options hold views, not strings: the call that takes them copies what they point to. That also keeps them
// trivially destructible, which GCC 12 needs of a braced argument inside a co_await expression.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "yonder/tuning.hpp"

namespace yonder {

/// The most private data in a connect or an accept, on every transport and in both modes.
inline constexpr std::size_t max_private_data = 32;

enum class Mode : std::uint8_t {
  managed,  ///< yonder at both ends: flow control, large messages, keepalive and an orderly close.
  plain,    ///< One message is one RDMA Send and nothing is added, so any RDMA program can be the peer.
};

struct ConnectionOptions {
  Mode mode = Mode::managed;
  /// Requests that the device holds at once. Further operations wait their turn.
  std::uint32_t send_depth = 256;
  /// Messages that may arrive before the application takes one. While `receive_size` is 0, a verbs connection has
  /// at most 80, or 20 under a locked-memory limit below 1 GiB; and beyond loopback, managed iwarp doubles the
  /// default.
  std::uint32_t receive_depth = 256;
  /// Managed: larger messages are streamed, or fetched by a Read. A power of two from 64 bytes to 1 MiB; 0 picks 8
  /// KiB, or 2 KiB on verbs under that limit. Plain: the size of each receive, and so of the largest message; 0
  /// picks 8 KiB.
  std::uint32_t receive_size = 0;
  /// Pieces in one request to the device. Longer lists are split or copied.
  std::uint32_t list_length = 4;
  /// Managed: the largest message that this end accepts, below 1 TiB.
  std::uint64_t max_message_size = std::uint64_t{4} << 20;
  /// Managed: the bytes of large messages that are taken in before the application asks for them. Below 64 KiB,
  /// none is streamed.
  std::uint64_t max_held_bytes = std::uint64_t{8} << 20;
  /// For the whole of name resolution, route resolution and handshake.
  std::chrono::milliseconds connect_timeout{30'000};
  /// Managed: a silent peer is noticed within this time. At least 500 ms, or 0 for never.
  std::chrono::milliseconds keepalive{10'000};
  /// Sent with the connect, or with each accept of a listener.
  std::span<const std::byte> private_data{};
  /// A numeric `host` or `host:port` to connect from.
  std::string_view source{};
  /// Connect from a port below 1024, which needs CAP_NET_BIND_SERVICE.
  bool reserved_port = false;
  /// A shm peer can map the whole pool. False rules shm out, even where an address names it.
  bool allow_shm = true;
  /// verbs: `NAME[:PORT[:GID_INDEX]]` overrides the choice by route.
  std::string_view device{};
  Tuning tuning{};
  /// A deadline, a stop token or abandonment ends its operation at once and alone, and the connection lives. The
  /// peer need not agree. `Capabilities::survives_deadlines` says whether the device can do so.
  bool survive_deadlines = false;
  /// A file from `yonder keygen`; by default `YONDER_KEY_FILE`, if set. Both ends must then prove its key, iwarp is
  /// encrypted, and verbs is ruled out. Whatever takes these options copies the name before its call returns.
  std::string_view key_file{};
};

struct ListenOptions {
  ConnectionOptions connection{};
  /// Hand requests to `Listener::next_request` instead of accepting them.
  bool manual_accept = false;
  /// Requests or connections that may wait for the application. Further ones are rejected.
  std::uint32_t backlog = 128;
  /// Live connections from this listener. Further requests are rejected.
  std::uint32_t max_connections = 16'384;
  /// Peers that may be in the middle of a handshake, on shm and on iwarp. One more displaces the oldest.
  std::uint32_t max_handshakes = 256;
  std::chrono::milliseconds handshake_timeout{10'000};
  /// Receives in one queue that all of this listener's connections on a context and device share, instead of
  /// `receive_depth` each; 0 for none.
  std::uint32_t shared_receives = 0;
};

struct TransferOptions {
  /// Start only after earlier reads have ended. Otherwise a later operation may overtake a read.
  bool fenced = false;
  /// Writes: succeed once the buffer is free, without proof of placement. A bad key then fails the connection
  /// later.
  bool unconfirmed = false;
};

struct ContextOptions {
  Standby standby = Standby::when_away;
  /// How long the loop polls for work before it sleeps. It polls less while polling does not pay, and for a
  /// short while up to six times as long where waking is slower than this.
  std::chrono::microseconds spin{200};
};

/// The pool's buffers of up to `size` bytes that are too large for the class before, and above a sixteenth of
/// `size`. Buffers that fit no class are served too.
struct SizeClass {
  std::size_t size = 0;
  std::size_t minimum = 0;  ///< Buffers that are made with the domain, and never trimmed.
  std::size_t maximum = 0;  ///< Buffers in use at once; 0 for no limit.
};

inline constexpr std::array<SizeClass, 4> default_size_classes{{{4 << 10}, {64 << 10}, {1 << 20}, {16 << 20}}};

struct DomainOptions {
  /// The most memory that the pool may take, receive buffers included; 0 for no limit.
  std::uint64_t max_pool_bytes = 0;
  GrantMethod grants = GrantMethod::automatic;
  /// In ascending order, at most 64.
  std::span<const SizeClass> size_classes = default_size_classes;
  /// The pool keeps this much freed memory for reuse, besides the classes' minimums, and gives the rest back.
  std::uint64_t max_unused_bytes = std::uint64_t{256} << 20;
  /// The pool takes its pages when it grows, so that no transfer waits for a page fault.
  bool prefault = false;
  /// The pool grows in 2 MiB pages where the kernel has them, and else in ordinary ones.
  bool huge_pages = false;
  /// Open the socket that `yonder stats` reads, for as long as the domain lives. `YONDER_STATS=1` does so too.
  bool statistics_socket = false;
  /// That socket's name is this and the process id: a path, or an abstract name after `@`.
  std::string_view statistics_prefix = "@yonder-stats-";
  /// At a `shm:///path` address, connect to and accept processes of other users. Both ends must set it. Such a peer
  /// can read and change the whole pool and every adopted file, with or without a grant.
  bool expose_pool_to_other_users = false;
  PcieOrdering pcie_ordering = PcieOrdering::strict;
};

}  // namespace yonder
