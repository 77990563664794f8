#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

namespace yonder {

/// What the soft device's standby thread does.
enum class Standby : std::uint8_t {
  when_away,  ///< It serves peers once the application has been out of the library for a millisecond or two.
  /// It waits on the wires, except beside an application that keeps polling, and polls them itself while peers keep
  /// it busy. Calls may take a lock.
  always,
  /// There is none. Except in pool memory on shm, peers are served only while the application is in the library,
  /// and a peer gives up on one that stays away for its `keepalive`; on shm, only while a request waits for it.
  off,
};

/// Settings of one transport each. The other transports ignore them.
struct Tuning {
  /// iwarp: ask for a CRC32C on every frame. It is used if either side asks.
  bool crc = false;

  /// verbs: transport retries before a peer counts as lost, 0 to 7.
  std::uint8_t retry_count = 7;
  /// verbs: retries of a Send that finds no receive, 0 to 6, or 7 for no limit.
  std::uint8_t rnr_retry_count = 7;
  /// verbs: the pause between those retries, in InfiniBand's encoding, 0 to 31. 12 is 0.64 ms.
  std::uint8_t rnr_timer = 12;
  /// verbs: 256, 512, 1024, 2048 or 4096; 0 takes the route's.
  std::uint16_t path_mtu = 0;
  std::optional<std::uint8_t> traffic_class{};  ///< verbs
  std::optional<std::uint8_t> service_level{};  ///< verbs, 0 to 15

  /// shm and iwarp: how long an incoming Send may wait for a receive. Unset means no limit.
  std::optional<std::chrono::milliseconds> receive_wait{};

  /// verbs: how long a packet waits for its acknowledgement before it is retried. It is rounded to 4.096 µs times a
  /// power of two. Unset takes the route's, or by hand a share of `MoveOptions::timeout`.
  std::optional<std::chrono::microseconds> ack_timeout{};
};

/// How a verbs device opens a slice of memory to one connection.
enum class GrantMethod : std::uint8_t {
  automatic,     ///< Windows where the device has them and checks their bounds, else registrations.
  window,        ///< Type 2 memory windows. Fails on a device that has none.
  registration,  ///< A registration for each grant.
};

/// Whether a NIC's writes to this host's memory may overtake each other on the bus.
enum class PcieOrdering : std::uint8_t {
  strict,
  /// Faster on some hosts. Memory that a peer writes may then be trusted only once a later message from it has been
  /// received, never by watching a flag or the last byte. Devices without it ignore it.
  relaxed,
};

}  // namespace yonder
