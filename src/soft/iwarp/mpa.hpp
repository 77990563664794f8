// MPA's start-up frames: RFC 5044 section 7.1, with the enhancements of RFC 6581.
#pragma once

#include <optional>
#include <vector>

#include "base/bytes.hpp"
#include "device/proof_target.hpp"

namespace yonder::soft::iwarp {

/// The messages that an initiator may use to say that it is ready to receive (RFC 6581, 9).
struct ReadyBy {
  bool send = false;
  bool write = false;
  bool read = false;

  bool operator==(const ReadyBy&) const = default;
};

struct StartFrame {
  static constexpr std::size_t header_size = 20;
  static constexpr std::size_t most_private_data = 512;

  bool reply = false;
  bool markers = false;
  bool crc = false;
  bool rejected = false;
  std::uint8_t revision = 2;
  bool enhanced = true;  ///< The next four fields are on the wire only if this is set.
  bool peer_to_peer = false;
  ReadyBy ready_by{};
  std::uint16_t reads_in = 0;   ///< IRD
  std::uint16_t reads_out = 0;  ///< ORD
  std::vector<std::byte> private_data{};
  std::optional<device::ProofTarget> proof_target{};  ///< Taken from the end of the private data.

  [[nodiscard]] std::vector<std::byte> encode() const;

  /// How many more bytes the frame that starts with `so_far` needs at least; 0 once it is whole. Throws `protocol`
  /// as soon as it cannot be one.
  static std::size_t missing(Bytes so_far, bool reply);
  /// For a whole frame.
  static StartFrame decode(Bytes frame, bool reply);

  bool operator==(const StartFrame&) const = default;
};

/// What the two frames have settled, for one side.
struct Terms {
  bool crc = false;
  bool initiator = false;
  ReadyBy ready_by{};  ///< At most one: the initiator's first message.
  std::uint32_t reads_in = 0;
  std::uint32_t reads_out = 0;
  std::optional<device::ProofTarget> proof_target{};  ///< What to read in place of nothing.
};

StartFrame make_request(bool crc, std::uint32_t reads, Bytes private_data);
StartFrame make_reply(const StartFrame& request, bool crc, std::uint32_t reads, Bytes private_data);
/// `reads` is this side's own limit. Throws `protocol` if the reply does not fit the request.
Terms settle(const StartFrame& request, const StartFrame& reply, bool initiator, std::uint32_t reads);

}  // namespace yonder::soft::iwarp
