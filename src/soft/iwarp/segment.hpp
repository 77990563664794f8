// One DDP segment (RFC 5041, 4) with its RDMAP header (RFC 5040, 4; RFC 7306, 4), framed by MPA (RFC 5044, 4.1).
#pragma once

#include <optional>

#include "base/bytes.hpp"
#include "soft/fault.hpp"

namespace yonder::soft::iwarp {

enum class Verb : std::uint8_t {
  write = 0,
  read_request = 1,
  read_response = 2,
  send = 3,
  send_invalidate = 4,
  send_solicited = 5,
  send_solicited_invalidate = 6,
  terminate = 7,
  immediate = 8,
  immediate_solicited = 9,
  atomic_request = 10,
  atomic_response = 11,
};

constexpr bool is_tagged(Verb verb) noexcept { return verb == Verb::write || verb == Verb::read_response; }
constexpr bool is_send(Verb verb) noexcept { return verb >= Verb::send && verb <= Verb::send_solicited_invalidate; }
constexpr bool invalidates(Verb verb) noexcept {
  return verb == Verb::send_invalidate || verb == Verb::send_solicited_invalidate;
}
constexpr bool is_immediate(Verb verb) noexcept {
  return verb == Verb::immediate || verb == Verb::immediate_solicited;
}
constexpr bool takes_receive(Verb verb) noexcept { return is_send(verb) || is_immediate(verb); }

/// The untagged queue of a verb (RFC 5040, 5; RFC 7306, 4.1).
constexpr std::uint32_t queue_of(Verb verb) noexcept {
  if (takes_receive(verb)) return 0;
  if (verb == Verb::terminate) return 2;
  return verb == Verb::atomic_response ? 3 : 1;
}

// The sizes of the headers count MPA's length field.
inline constexpr std::size_t tagged_header_size = 16;
inline constexpr std::size_t untagged_header_size = 20;
inline constexpr std::size_t crc_size = 4;
/// The longest frame that needs no padding: its length field says 65,534.
inline constexpr std::size_t longest_frame = 65'540;

constexpr std::size_t header_size(Verb verb) noexcept {
  return is_tagged(verb) ? tagged_header_size : untagged_header_size;
}
/// Padding and CRC.
constexpr std::size_t trailer_size(std::size_t payload) noexcept { return (0 - payload) % 4 + crc_size; }

struct Segment {
  Verb verb{};
  bool last = true;
  std::uint32_t length = 0;    ///< Of the payload.
  std::uint32_t key = 0;       ///< The STag of a tagged one, or the one to invalidate.
  std::uint32_t sequence = 0;  ///< Untagged: the message's number in its queue, from 1.
  std::uint64_t offset = 0;    ///< The tagged offset, or the offset in the message.

  /// Writes `header_size(verb)` bytes.
  void encode(std::byte* header) const noexcept {
    Writer writer(header);
    writer.put<2>(header_size(verb) - 2 + length);
    writer.put<1>((is_tagged(verb) ? 0x80U : 0U) | (last ? 0x40U : 0U) | 1U)
        .put<1>(0x40U | static_cast<unsigned>(verb));
    if (is_tagged(verb)) {
      writer.put<4>(key).put<8>(offset);
    } else {
      writer.put<4>(invalidates(verb) ? key : 0).put<4>(queue_of(verb)).put<4>(sequence).put<4>(offset);
    }
  }

  /// `header` starts at MPA's length field, and may go on past the header.
  Fault decode(Bytes header) noexcept;

  bool operator==(const Segment&) const = default;
};

constexpr Segment untagged(Verb verb, std::size_t length, std::uint32_t sequence) noexcept {
  return {.verb = verb, .length = static_cast<std::uint32_t>(length), .sequence = sequence};
}

/// CRC32C, continued from `so_far`.
std::uint32_t crc32c(Bytes bytes, std::uint32_t so_far = 0) noexcept;
/// A CRC goes low byte first, unlike every other field.
inline void put_crc(std::byte* to, std::uint32_t crc) noexcept { Writer(to).put<4>(__builtin_bswap32(crc)); }
inline std::uint32_t get_crc(const std::byte* from) noexcept {
  return __builtin_bswap32(Reader(from).get<std::uint32_t>());
}

/// RFC 5040, 4.4.
struct ReadRequest {
  static constexpr std::size_t size = 28;
  std::uint32_t sink_key = 0;
  std::uint64_t sink_offset = 0;
  std::uint32_t length = 0;
  std::uint32_t source_key = 0;
  std::uint64_t source_offset = 0;

  void encode(std::byte* to) const noexcept;
  static ReadRequest decode(const std::byte* from) noexcept;
};

/// RFC 7306, 5.2.1.
struct AtomicRequest {
  static constexpr std::size_t size = 52;
  static constexpr std::uint32_t fetch_add = 0;
  static constexpr std::uint32_t compare_swap = 2;
  std::uint32_t operation = 0;
  std::uint32_t id = 0;
  std::uint32_t key = 0;
  std::uint64_t offset = 0;
  std::uint64_t operand = 0;
  /// For an add, the top bit of each field that carries no further. For a swap, the bits that are replaced.
  std::uint64_t operand_mask = 0;
  std::uint64_t compare = 0;
  std::uint64_t compare_mask = 0;

  void encode(std::byte* to) const noexcept;
  static AtomicRequest decode(const std::byte* from) noexcept;
  /// What the word becomes (RFC 7306, 5.1).
  [[nodiscard]] std::uint64_t apply(std::uint64_t word) const noexcept;
};

/// RFC 7306, 5.2.2.
struct AtomicResponse {
  static constexpr std::size_t size = 12;
  std::uint32_t id;
  std::uint64_t before;

  void encode(std::byte* to) const noexcept { Writer(to).put<4>(id).put<8>(before); }
  static AtomicResponse decode(const std::byte* from) noexcept {
    return {Reader(from).get<std::uint32_t>(), Reader(from + 4).get<std::uint64_t>()};
  }
};

/// RFC 7306, 6: eight bytes whose meaning is left to us. The first four are the immediate data of the Write before
/// it. The RFC has no Send with immediate data, so the other four may say that it belongs to the Send that follows.
struct Immediate {
  static constexpr std::size_t size = 8;
  static constexpr std::uint32_t send_mark = 0x7953'6e64;  // "ySnd"
  std::uint32_t value;
  bool for_send;

  void encode(std::byte* to) const noexcept { Writer(to).put<4>(value).put<4>(for_send ? send_mark : 0); }
  static Immediate decode(const std::byte* from) noexcept {
    return {Reader(from).get<std::uint32_t>(), Reader(from + 4).get<std::uint32_t>() == send_mark};
  }
};

/// RFC 5040, 4.8.
struct Terminate {
  static constexpr std::size_t longest = 4 + untagged_header_size + ReadRequest::size;
  Fault fault = Fault::unknown;
  std::optional<Segment> culprit{};
  std::optional<ReadRequest> read{};  ///< The culprit's body. It is sent, but not read back.
  std::uint16_t code = 0;             ///< Layer, type and code as received, in the RFC's order.

  /// Returns the size.
  std::size_t encode(std::byte* to) const noexcept;
  static Terminate decode(Bytes body) noexcept;
};

}  // namespace yonder::soft::iwarp
