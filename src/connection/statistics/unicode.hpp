#pragma once

#include <bit>
#include <string>
#include <string_view>

#include "base/errors.hpp"

namespace yonder::detail {

/// By RFC 3629, section 3.
inline bool is_utf8(std::string_view text) noexcept {
  for (std::size_t i = 0; i < text.size();) {
    const auto lead = static_cast<unsigned char>(text[i++]);
    const int length = std::countl_one(lead);
    if (length == 0) continue;
    if (length == 1 || length > 4) return false;
    std::uint32_t point = lead & (0x7fU >> length);
    for (int taken = 1; taken < length; ++taken, ++i) {
      if (i == text.size() || (text[i] & 0xc0) != 0x80) return false;
      point = point << 6 | (static_cast<unsigned char>(text[i]) & 0x3fU);
    }
    const std::uint32_t least = length == 2 ? 0x80 : length == 3 ? 0x800 : 0x1'0000;
    if (point < least || point > 0x10'ffff || (point >= 0xd800 && point < 0xe000)) return false;
  }
  return true;
}

/// JSON and Prometheus take only UTF-8, so any other text has its bytes spelt out.
inline std::string as_utf8(std::string_view text) { return is_utf8(text) ? std::string(text) : printable(text); }

}  // namespace yonder::detail
