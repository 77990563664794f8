// What the two ends of `yonder check` say to each other. Each check has a connection of its own.
#pragma once

#include <array>

#include "base/bytes.hpp"
#include "yonder/error.hpp"

namespace yonder::cli::check {

/// The private data of both ends.
inline constexpr std::string_view hello = "yonder check 1";
/// It is a byte more than one request to the device carries.
inline constexpr std::uint32_t largest = (1 << 20) + 1;
/// The server's memory goes on this far before and after what it opens. All of it starts as this pattern.
inline constexpr std::uint32_t margin = 64;
inline constexpr std::uint64_t first_pattern = 0;

struct Request {
  enum class Kind : std::uint8_t {
    // These four open `number` bytes. The reply is a byte of the flags below, and then the `Remote`.
    grant,
    grant_adopted,
    grant_read_only,
    share,
    checksum,        ///< The reply is that of the server's memory, as its CPU sees it.
    revoke,          ///< The reply is empty.
    echo,            ///< It sends the next `number` messages back.
    send_and_close,  ///< It sends `number` messages of the pattern, each as long as its place, and closes at once.
    stall,           ///< It receives no more.
    abort,           ///< It stops the connection with no orderly close.
  };
  static constexpr std::size_t size = 5;

  [[nodiscard]] std::array<std::byte, size> encode() const noexcept {
    std::array<std::byte, size> bytes{};
    Writer(bytes.data()).put<1>(static_cast<std::uint8_t>(kind)).put<4>(number);
    return bytes;
  }
  static Request decode(Bytes bytes) {
    if (bytes.size() != size) throw Error(Errc::protocol, "a request has the wrong size");
    Reader reader(bytes.data());
    const Request request{static_cast<Kind>(reader.get<std::uint8_t>()), reader.get<std::uint32_t>()};
    if (request.kind > Kind::abort || request.number > (request.kind == Kind::send_and_close ? 1000 : largest)) {
      throw Error(Errc::protocol, "a request is out of range");
    }
    return request;
  }

  bool operator==(const Request&) const = default;

  Kind kind;
  std::uint32_t number;
};

inline constexpr std::uint8_t with_atomics = 1;
inline constexpr std::uint8_t with_private_grants = 2;

/// FNV-1a.
inline std::array<std::byte, 8> checksum_of(Bytes bytes) noexcept {
  std::uint64_t sum = 0xcbf2'9ce4'8422'2325;
  for (const std::byte each : bytes) sum = (sum ^ std::to_integer<std::uint64_t>(each)) * 0x100'0000'01b3;
  std::array<std::byte, 8> encoded{};
  Writer(encoded.data()).put<8>(sum);
  return encoded;
}

}  // namespace yonder::cli::check
