// What ranks tell each other. All is big-endian: "YCL", a version, the kind, a 32-bit count of 64-bit numbers, a
// 32-bit count of texts, the numbers, and each text behind its 32-bit length.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace yonder::meeting {

struct Note {
  enum class Kind : std::uint8_t { hello, clock, start, exchange, result, done, failure };

  Kind kind{};
  std::vector<std::int64_t> numbers{};
  std::vector<std::string> texts{};

  [[nodiscard]] std::vector<std::byte> encode() const;
  static std::optional<Note> decode(std::span<const std::byte> bytes);

  bool operator==(const Note&) const = default;
};

}  // namespace yonder::meeting
