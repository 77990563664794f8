// Events as the IPv6 and TCP packets of a recording, and back. docs/recordings.md has the layout. Every later
// release must go on reading what this one writes.
#pragma once

#include <array>
#include <functional>
#include <stdexcept>
#include <vector>

#include "cli/recording/event.hpp"

namespace yonder::cli::recording {

inline constexpr unsigned format_version = 1;
/// An IPv6 packet's length has 16 bits, so a longer message takes several packets.
inline constexpr std::uint32_t largest_segment = 65'000;

/// Packets that are not, or no longer, a recording that this release reads.
struct FormatError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

[[noreturn]] void throw_foreign();

struct Endpoint {
  std::array<std::uint8_t, 16> ip{};
  std::uint16_t port = 0;

  auto operator<=>(const Endpoint&) const = default;
};

/// Dresses the events of one connection as a TCP stream.
class Encoder {
 public:
  /// Gets the bytes that are kept of a packet, and its full length.
  using Sink = std::function<void(Bytes kept, std::size_t length)>;

  Encoder(Endpoint client, Endpoint server, std::uint32_t connection) noexcept;

  /// `event` must be whole. Of a message, the first `snap` bytes are kept.
  void encode(const Event& event, std::size_t snap, const Sink& sink);

 private:
  void append_tcp_header(const Event& event, bool last);

  std::array<Endpoint, 2> ends_;
  std::array<std::uint32_t, 2> sequence_;
  std::vector<std::byte> packet_;
};

/// One packet's part of an event.
struct Segment {
  Event event;               ///< With this packet's bytes, and no time. Of rmitm's, with no side and no connection.
  std::uint32_t offset = 0;  ///< Of those bytes in the event.
  std::uint32_t length = 0;  ///< How many there were, before any snapping.
  bool from_rmitm = false;
  Endpoint source{};
  Endpoint destination{};
  std::uint32_t sequence = 0;  ///< TCP's; 0 in rmitm's.
};

/// `length` is the packet's full length, and `snap_length` the file's. Throws `FormatError`.
Segment decode_packet(Bytes kept, std::size_t length, std::size_t snap_length);

}  // namespace yonder::cli::recording
