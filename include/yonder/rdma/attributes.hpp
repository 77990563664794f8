#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "yonder/address.hpp"
#include "yonder/capabilities.hpp"
#include "yonder/tuning.hpp"

namespace yonder::rdma {

/// The most private data that every transport carries in a connect, in an accept and in a reject.
inline constexpr std::size_t max_connect_data = 56;
inline constexpr std::size_t max_accept_data = 196;
inline constexpr std::size_t max_reject_data = 148;

struct DeviceLimits {
  std::uint32_t queue_depth = 0;
  std::uint32_t completion_depth = 0;
  std::uint32_t list_length = 0;
  std::uint32_t reads_in_flight = 0;
  std::uint32_t queue_pairs = 0;
  std::uint32_t regions = 0;
  std::uint64_t region_size = 0;
  std::uint32_t request_size = 0;  ///< The bytes of one work request.
  std::uint32_t shared_receive_depth = 0;
};

/// What only the queue tier offers. iWARP NICs have at most shared receive queues.
struct Features {
  bool by_hand = false;  ///< Queue pairs of all three types without a link.
  bool multicast = false;
  bool immediate_data = false;
  bool shared_receives = false;
};

struct DeviceAttributes {
  std::string name;
  bool soft = false;
  DeviceLimits limits;
  Capabilities capabilities;
  Features features;
  std::string driver{};  ///< This and `firmware` are empty if the device has none, or does not say.
  std::string firmware{};
};

struct GidEntry {
  std::uint32_t index = 0;
  SocketAddress address;  ///< The GID as an IP address; IPv4 if it is a mapped one.
  std::string type;       ///< "InfiniBand", "RoCE v1", "RoCE v2", "iWARP" or, on the soft device, "IP".
  std::string interface;  ///< The network interface, if it has one.
};

struct PortAttributes {
  std::uint8_t number = 0;
  bool active = false;
  std::string link_layer;
  double gigabits_per_second = 0;
  std::uint32_t mtu = 0;
  std::vector<GidEntry> gids;
  std::uint16_t lid = 0;  ///< InfiniBand: the first of 2 to the power of `lmc`.
  std::uint8_t lmc = 0;
};

enum class Threading : std::uint8_t {
  single,  ///< One thread at a time uses the engine and its queues. No lock is taken.
  shared,  ///< Any thread may post or poll at any time.
};

struct EngineOptions {
  Threading threading = Threading::single;
  Standby standby = Standby::when_away;
  /// Let iwarp and UDP hold back posts after the first until the next poll or flush, to carry many in one system
  /// call. The standby thread sends what is left behind, so this has no effect without one. Even when this is off,
  /// iwarp holds back a post of 4 KiB or more that queues behind two unfinished ones.
  bool coalesce = false;
};

struct QueueLimits {
  std::uint32_t send_depth = 256;
  std::uint32_t receive_depth = 256;
  std::uint32_t send_list_length = 4;
  std::uint32_t receive_list_length = 1;
  /// A wish: the device grants what it can.
  std::uint32_t inline_size = 64;
};

struct SharedReceiveLimits {
  std::uint32_t depth = 1024;
  std::uint32_t list_length = 1;
};

/// verbs: whose port numbers the connection manager uses. Both ends must choose the same.
enum class PortSpace : std::uint8_t {
  tcp,         ///< RDMA_PS_TCP
  infiniband,  ///< RDMA_PS_IB, which iWARP NICs lack.
};

struct RouteOptions {
  std::chrono::milliseconds timeout{30'000};
  std::optional<SocketAddress> source{};
  /// Connect from a port below 1024, which needs CAP_NET_BIND_SERVICE.
  bool reserved_port = false;
  /// verbs: `NAME[:PORT[:GID_INDEX]]` overrides the choice by route.
  std::string device{};
  Tuning tuning{};
  PortSpace port_space = PortSpace::tcp;
  /// shm: if that does not reach a listener, the queue pair goes on to try iwarp, and keeps its receives. `source`
  /// and `reserved_port` are then for iwarp alone.
  bool falls_back = false;
  /// shm and iwarp: while nothing listens at the address, the queue pair tries again for this long, within the
  /// time-out of its `connect`.
  std::chrono::milliseconds listener_wait{0};
  /// shm: the listener's socket file, in place of the address.
  std::string socket_path{};
  /// With a `socket_path`: see `DomainOptions`. The pool is all memory that the protection domain has allocated.
  bool expose_pool_to_other_users = false;
  /// See `ConnectionOptions`. With a key, a link on verbs throws `unsupported`.
  std::string key_file{};
};

struct ListenOptions {
  /// Requests that may wait for the application. Further ones are refused.
  std::uint32_t backlog = 128;
  /// shm and iwarp: peers that may be in the middle of a handshake. One more displaces the oldest.
  std::uint32_t max_handshakes = 256;
  std::chrono::milliseconds handshake_timeout{10'000};
  /// verbs: `NAME[:PORT[:GID_INDEX]]` limits the listener to one device.
  std::string device{};
  Tuning tuning{};
  PortSpace port_space = PortSpace::tcp;
  /// shm: these two are as in `RouteOptions`. The file is removed with the listener.
  std::string socket_path{};
  bool expose_pool_to_other_users = false;
  /// As in `RouteOptions`.
  std::string key_file{};
};

struct ConnectOptions {
  std::span<const std::byte> private_data{};
  std::chrono::milliseconds timeout{30'000};
  /// Reads and atomics in flight, each way. Lowered to what the device and the peer allow.
  std::uint32_t reads_in_flight = 128;
};

enum class EventType : std::uint8_t {
  address_resolved,  ///< A link knows its device.
  route_resolved,    ///< A link is ready for a queue pair.
  connect_request,   ///< A listener has a request.
  established,
  /// A link or queue pair did not connect. It is the last event of either.
  connect_failed,
  /// An established queue pair has stopped, for whatever reason, and flushes its requests. Reported once. The error
  /// is `closed` if either side disconnected, or if the peer's end cannot be told from a disconnect. A queue
  /// pair without a link reports nothing but this, each time that it enters the error state.
  disconnected,
  /// A port went down, a device was removed or a completion queue overran. Affected queue pairs report too.
  device_error,
  low_water,  ///< A shared receive queue has fallen below the level that it was armed with.
};

}  // namespace yonder::rdma
