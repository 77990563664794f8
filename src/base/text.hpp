#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <span>
#include <string_view>

namespace yonder {

inline std::string_view trim(std::string_view text) noexcept {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

/// Removes from `text`, and returns, what stands before the first `separator`, or all of it.
inline std::string_view take_until(std::string_view& text, char separator) noexcept {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + 1));
  return head;
}

/// The place of `word` among lower-case `names`, whatever its own letter case.
inline std::optional<std::size_t> find_name(std::span<const std::string_view> names,
                                            std::string_view word) noexcept {
  const auto same = [](char lower, char any) {
    return lower == (any >= 'A' && any <= 'Z' ? any - 'A' + 'a' : any);
  };
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (std::equal(names[i].begin(), names[i].end(), word.begin(), word.end(), same)) return i;
  }
  return {};
}

/// The whole of `text` as a decimal number that fits T.
template <class T>
std::optional<T> parse_number(std::string_view text) noexcept {
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end()) return {};
  return value;
}

}  // namespace yonder
