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

/// The most private data that every transport carries in a connect or accept, and in a reject.
inline constexpr std::size_t max_private_data = 56;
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
};

struct DeviceAttributes {
  std::string name;
  bool soft = false;
  DeviceLimits limits;
  Capabilities capabilities;
};

struct GidEntry {
  std::uint32_t index = 0;
  SocketAddress address;  ///< The GID as an IP address; IPv4 if it is a mapped one.
  std::string type;       ///< "InfiniBand", "RoCE v1", "RoCE v2" or "iWARP".
  std::string interface;  ///< The network interface, if it has one.
};

struct PortAttributes {
  std::uint8_t number = 0;
  bool active = false;
  std::string link_layer;
  double gigabits_per_second = 0;
  std::uint32_t mtu = 0;
  std::vector<GidEntry> gids;
};

enum class Threading : std::uint8_t {
  single,  ///< One thread at a time uses the engine and its queues. No lock is taken.
  shared,  ///< Any thread may post or poll at any time.
};

struct EngineOptions {
  Threading threading = Threading::single;
  Standby standby = Standby::when_away;
  /// Let the soft device hold back posts after the first until the next poll or flush, to carry many in one system
  /// call. The standby thread sends what is left behind, so this has no effect without one.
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

struct RouteOptions {
  std::chrono::milliseconds timeout{30'000};
  std::optional<SocketAddress> source{};
  /// Connect from a port below 1024, which needs CAP_NET_BIND_SERVICE.
  bool reserved_port = false;
  /// verbs: `NAME[:PORT[:GID_INDEX]]` overrides the choice by route.
  std::string device{};
  Tuning tuning{};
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
  /// is `closed` if either side disconnected, or if the peer's end cannot be told from a disconnect.
  disconnected,
  /// A port went down, a device was removed or a completion queue overran. Affected queue pairs report too.
  device_error,
};

}  // namespace yonder::rdma
