// The managed mode's formats. docs/protocols.md describes them.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.hpp"

namespace yonder::detail::managed {

inline constexpr std::uint64_t largest_message = (std::uint64_t{1} << 40) - 1;

/// The private data of a connect or an accept.
struct Greeting {
  static constexpr std::size_t header_size = 24;

  std::uint8_t device = 0;         ///< Its number in the sender's domain; 0 is the soft device.
  std::uint16_t window = 0;        ///< The messages that the sender can take.
  std::uint32_t receive_size = 0;  ///< A power of two.
  std::uint64_t max_message_size = 0;
  std::uint64_t heartbeat_address = 0;
  std::uint32_t heartbeat_key = 0;
  std::vector<std::byte> user_data{};
  /// The streamed bytes that the sender can take unread: 0, or a power of two from 64 KiB to 64 MiB.
  std::uint32_t stream_window = 0;

  [[nodiscard]] std::vector<std::byte> encode() const;
  /// Throws `protocol`. Bytes after the end are a device's padding.
  static Greeting decode(Bytes bytes);

  bool operator==(const Greeting&) const = default;
};

/// A reject's private data is a reason as text, in both modes, so that any RDMA program can show it.
inline constexpr std::size_t longest_reason = 128;
inline Bytes encode_reason(std::string_view text) noexcept { return as_bytes(text.substr(0, longest_reason)); }
std::string decode_reason(Bytes bytes);

/// Large messages that a side with this window may have announced, and not yet heard to be read.
constexpr std::uint32_t most_rendezvous(std::uint32_t window) noexcept { return std::clamp(window / 4, 1U, 32U); }

/// Credits go by themselves only when this many are owed, so at most two such messages are on their way.
constexpr std::uint32_t credit_threshold(std::uint32_t window) noexcept { return (window + 1) / 2; }

/// For the largest power of two that `max_held_bytes` allows.
constexpr std::uint32_t stream_window_for(std::uint64_t bytes) noexcept {
  return bytes < 64 << 10 ? 0
                          : static_cast<std::uint32_t>(std::bit_floor(std::min<std::uint64_t>(bytes, 64 << 20)));
}

/// To a soft peer of version 2, credits may also go by themselves whenever this part of that window has been
/// read, or this part of the window of messages is owed. A peer whose own window is small has fewer receives
/// for those: see `FlowControl::meet`.
inline constexpr std::uint32_t stream_returns = 8;
inline constexpr std::uint32_t early_returns = 16;

/// Receives beyond the window, for messages that take no credit: acknowledgements, credits and the end.
constexpr std::uint32_t spare_receives(std::uint32_t window, bool soft) noexcept {
  return most_rendezvous(window) + 3 + (soft ? std::min(window, stream_returns + early_returns) : 0);
}

enum class Type : std::uint8_t { message, rendezvous, control, end, streamed };

/// What every Send starts with.
struct Header {
  static constexpr std::size_t size = 4;
  static constexpr unsigned notice_flag = 0x80;
  /// Masks for `as_word`: of the notice flag, and of the type with it.
  static constexpr std::uint32_t notice_bit =
      std::bit_cast<std::uint32_t>(std::array<std::uint8_t, size>{notice_flag});
  static constexpr std::uint32_t kind_bits = std::bit_cast<std::uint32_t>(std::array<std::uint8_t, size>{0xff});

  Type type{};
  bool notice = false;
  std::uint8_t acknowledged = 0;  ///< Further rendezvous whose message the sender has finished reading.
  std::uint16_t credits = 0;

  static constexpr bool is_notice(std::uint32_t word) noexcept { return (word & notice_bit) != 0; }
  /// The encoding, as it lies in memory.
  [[nodiscard, gnu::always_inline]] std::uint32_t as_word() const noexcept {
    const std::uint32_t word =
        (static_cast<unsigned>(type) | (notice ? notice_flag : 0)) << 24 | unsigned{acknowledged} << 16 | credits;
    return std::endian::native == std::endian::big ? word : __builtin_bswap32(word);
  }
  static Header from_word(std::uint32_t word) noexcept {
    if (std::endian::native != std::endian::big) word = __builtin_bswap32(word);
    return {static_cast<Type>(word >> 24 & ~notice_flag), (word >> 24 & notice_flag) != 0,
            static_cast<std::uint8_t>(word >> 16), static_cast<std::uint16_t>(word)};
  }
  void encode(std::byte* to) const noexcept {
    const std::uint32_t word = as_word();
    std::memcpy(to, &word, size);
  }

  /// Nothing if the Send is malformed.
  static std::optional<Header> decode(Bytes send) noexcept;
};

/// Follows the header of a `streamed`: the size of the message, which is the next bytes of the stream.
inline constexpr std::size_t streamed_body_size = 4;

/// Follows the header of a `rendezvous`: where a large message can be read.
struct Rendezvous {
  static constexpr std::size_t encoded_size = 20;

  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::uint32_t key = 0;

  void encode(std::byte* to) const noexcept { Writer(to).put<8>(address).put<8>(size).put<4>(key); }
  static Rendezvous decode(const std::byte* from) noexcept {
    Reader reader(from);
    return {reader.get<std::uint64_t>(), reader.get<std::uint64_t>(), reader.get<std::uint32_t>()};
  }
};

inline std::optional<Header> Header::decode(Bytes send) noexcept {
  if (send.size() < size) return {};
  std::uint32_t word = 0;
  std::memcpy(&word, send.data(), size);
  const Header header = from_word(word);
  if (header.type == Type::message) [[likely]]
    return header;
  const std::size_t body = header.type == Type::rendezvous ? Rendezvous::encoded_size
                           : header.type == Type::streamed ? streamed_body_size
                                                           : 0;
  if (header.type > Type::streamed || send.size() != size + body) return {};
  return header;
}

}  // namespace yonder::detail::managed
