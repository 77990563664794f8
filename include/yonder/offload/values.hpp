// What a target hands to its initiators, by any means.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "yonder/detail/export.hpp"

namespace yonder::offload {

/// The most bytes that one request carries or fetches.
inline constexpr std::size_t max_payload = std::size_t{4} << 20;
/// The most pieces in a scatter or a gather.
inline constexpr std::size_t max_pieces = 4096;

/// Names a range of a registered region. It is a plain value: the worker checks it on every use.
struct YONDER_API Area {
  std::uint64_t key = 0;
  std::uint64_t offset = 0;  ///< From the region's start.
  std::uint64_t size = 0;

  /// Throws `invalid_argument` if the range leaves this one.
  [[nodiscard]] Area slice(std::uint64_t start, std::uint64_t length) const;

  /// Throws `invalid_argument` unless `bytes` is exactly one encoding.
  static Area decode(std::span<const std::byte> bytes);
  [[nodiscard]] std::vector<std::byte> encode() const;

  bool operator==(const Area&) const = default;
};

/// Records lie one after another in `data`. The first 8 bytes of `pointer`, aligned to 8, count the bytes in use.
struct Log {
  Area pointer;
  Area data;
};

/// Admits one initiator to a queue. Whoever has it can join, so keep it as secret as the memory.
struct YONDER_API Ticket {
  std::string worker;  ///< The address to connect to. An initiator may change it, to pin a transport for one.
  std::uint64_t queue = 0;
  std::array<std::byte, 16> token{};

  /// Throws `invalid_argument` unless `bytes` is exactly one encoding.
  static Ticket decode(std::span<const std::byte> bytes);
  [[nodiscard]] std::vector<std::byte> encode() const;

  bool operator==(const Ticket&) const = default;
};

}  // namespace yonder::offload
