#pragma once

#include <chrono>
#include <cstdint>

namespace yonder::device {

/// What a queue pair's link has carried so far, in bytes. It shows progress inside a request, which completions do
/// not. All is 0 on a link that cannot tell, and once the queue pair has stopped.
struct Traffic {
  std::uint64_t received = 0;      ///< By this host, whether or not the device has read them.
  std::uint64_t sent = 0;          ///< Handed to the link.
  std::uint64_t acknowledged = 0;  ///< By the peer's host, which does so for a stopped process too.
  std::chrono::microseconds round_trip{};
  bool more_to_send = false;  ///< The device has bytes that the link has not taken yet.

  [[nodiscard]] bool undelivered() const noexcept { return more_to_send || acknowledged < sent; }
  /// Whether more has moved than a few keepalive probes account for.
  [[nodiscard]] bool flowed_since(const Traffic& earlier) const noexcept {
    return received + acknowledged >= earlier.received + earlier.acknowledged + 1024;
  }
  /// How long a healthy link may stand still while it recovers from a lost packet.
  [[nodiscard]] std::chrono::microseconds longest_stall() const noexcept { return 8 * round_trip; }
};

}  // namespace yonder::device
