#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace yonder::cli::recording {

using Bytes = std::span<const std::byte>;

inline constexpr std::uint32_t largest_message = 1 << 30;

enum class Side : std::uint8_t { client, server };

constexpr Side other(Side side) noexcept { return side == Side::client ? Side::server : Side::client; }
constexpr std::string_view name_of(Side side) noexcept { return side == Side::client ? "client" : "server"; }

/// The numbers are stored in recordings.
enum class Kind : std::uint8_t {
  open = 1,     ///< A connect or an accept. Its bytes are the private data.
  message = 2,  ///< One Send.
  close = 3,    ///< That side ended the connection in order.
  lost = 4,     ///< That side's connection failed.
  dropped = 5,  ///< The tap ended the connection, in place of relaying that side's next message.
};

/// One thing that one side of a connection did.
struct Event {
  Kind kind = Kind::message;
  Side side = Side::client;
  std::uint32_t connection = 0;      ///< From 1, in order of arrival.
  std::chrono::microseconds time{};  ///< Since 1970.
  std::uint32_t size = 0;
  Bytes bytes{};           ///< The first of its `size` bytes: all, unless it was snapped.
  bool corrupted = false;  ///< The tap changed it on purpose.
  bool clipped = false;    ///< rmitm recorded no more than `size`, and the message may have been longer.

  [[nodiscard]] bool is_whole() const noexcept { return bytes.size() == size && !clipped; }
};

}  // namespace yonder::cli::recording
