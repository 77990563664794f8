#include "cli/units.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>

#include "cli/status.hpp"
#include "yonder/error.hpp"

namespace yonder::cli {
namespace {

struct Unit {
  std::string_view name;
  std::uint64_t factor;
};

constexpr auto binary_units = std::to_array<Unit>(
    {{"B", 1}, {"KiB", 1ULL << 10}, {"MiB", 1ULL << 20}, {"GiB", 1ULL << 30}, {"TiB", 1ULL << 40}});
constexpr auto other_size_units = std::to_array<Unit>({{"", 1},
                                                       {"K", 1ULL << 10},
                                                       {"M", 1ULL << 20},
                                                       {"G", 1ULL << 30},
                                                       {"T", 1ULL << 40},
                                                       {"KB", 1'000},
                                                       {"MB", 1'000'000},
                                                       {"GB", 1'000'000'000},
                                                       {"TB", 1'000'000'000'000}});
constexpr auto time_units = std::to_array<Unit>({{"ns", 1},
                                                 {"us", 1'000},
                                                 {"ms", 1'000'000},
                                                 {"s", 1'000'000'000},
                                                 {"min", 60'000'000'000},
                                                 {"h", 3'600'000'000'000}});
constexpr auto other_time_units = std::to_array<Unit>({{"", 1'000'000'000}, {"µs", 1'000}, {"m", 60'000'000'000}});

std::string_view without_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

bool same_word(std::string_view left, std::string_view right) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  return std::ranges::equal(left, right, {}, lower, lower);
}

/// A number and a unit of either table, in any letter case. A double is exact far beyond any limit of ours.
std::optional<double> parse_quantity(std::string_view text, std::span<const Unit> units,
                                     std::span<const Unit> other_units) {
  text = without_spaces(text);
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  double number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc{} || end != digits.end()) return {};

  const std::string_view name = without_spaces(text.substr(digits.size()));
  for (const auto table : {units, other_units}) {
    for (const Unit& unit : table) {
      if (same_word(unit.name, name)) return number * static_cast<double>(unit.factor);
    }
  }
  return {};
}

std::string format_quantity(std::uint64_t amount, std::span<const Unit> units) {
  Unit best = units.front();
  for (const Unit& unit : units) {
    if (amount >= unit.factor && amount % unit.factor == 0) best = unit;
  }
  return fmt::format("{} {}", amount / best.factor, best.name);
}

UsageError out_of_range(std::string_view text, std::string_view least, std::string_view most) {
  return UsageError(fmt::format("'{}' is not between {} and {}", text, least, most));
}

}  // namespace

std::uint64_t parse_count(std::string_view text, std::uint64_t least, std::uint64_t most) {
  const std::string_view digits = without_spaces(text);
  std::uint64_t count = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), count);
  if (error != std::errc{} || end != digits.end() || count < least || count > most) {
    throw UsageError(fmt::format("'{}' is not a whole number from {} to {}", text, least, most));
  }
  return count;
}

std::uint64_t parse_size(std::string_view text, std::uint64_t least, std::uint64_t most) {
  const auto bytes = parse_quantity(text, binary_units, other_size_units);
  if (!bytes) throw UsageError(fmt::format("'{}' is not a size; write it like 4096, 64K or 1MiB", text));
  const double whole = std::round(*bytes);
  if (std::abs(*bytes - whole) > 1e-3) throw UsageError(fmt::format("'{}' is not a whole number of bytes", text));
  if (whole < static_cast<double>(least) || whole > static_cast<double>(most)) {
    throw out_of_range(text, format_size(least), format_size(most));
  }
  return static_cast<std::uint64_t>(whole);
}

std::vector<std::uint64_t> parse_sizes(std::string_view text, std::uint64_t least, std::uint64_t most) {
  std::vector<std::uint64_t> sizes;
  for (const std::string_view item : split_list(text)) {
    const std::size_t dots = item.find("..");
    const std::uint64_t first = parse_size(item.substr(0, dots), least, most);
    const std::uint64_t last =
        dots == std::string_view::npos ? first : parse_size(item.substr(dots + 2), least, most);
    if (last < first) throw UsageError(fmt::format("'{}' must go from the smaller size to the larger", item));
    for (std::uint64_t size = first; size <= last; size += std::max<std::uint64_t>(size, 1)) sizes.push_back(size);
  }
  return sizes;
}

std::chrono::nanoseconds parse_duration(std::string_view text, std::chrono::nanoseconds least,
                                        std::chrono::nanoseconds most) {
  const auto count = parse_quantity(text, time_units, other_time_units);
  if (!count) throw UsageError(fmt::format("'{}' is not a time; write it like 250ms, 2s or 1min", text));
  const std::chrono::duration<double, std::nano> duration(std::round(*count));
  if (duration < least || duration > most) throw out_of_range(text, format_duration(least), format_duration(most));
  return std::chrono::duration_cast<std::chrono::nanoseconds>(duration);
}

double parse_chance(std::string_view text) {
  constexpr auto percent_units = std::to_array<Unit>({{"%", 1}, {"", 100}});
  const auto percent = parse_quantity(text, percent_units, {});
  if (!percent || *percent > 100) {
    throw UsageError(fmt::format("'{}' is not a chance from 0 to 1; write it like 0.01 or 1%", text));
  }
  return *percent / 100;
}

Address parse_address(std::string_view text, std::uint16_t default_port) {
  const bool bare_port = !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
  try {
    return Address::parse(bare_port ? fmt::format("127.0.0.1:{}", text) : std::string(text), default_port);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

std::size_t parse_choice(std::string_view text, std::span<const std::string_view> names) {
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (same_word(names[index], without_spaces(text))) return index;
  }
  throw UsageError(fmt::format("'{}' is not one of {}", text, fmt::join(names, ", ")));
}

std::vector<std::string_view> split_list(std::string_view text) {
  std::vector<std::string_view> items;
  for (std::size_t comma = 0; comma != std::string_view::npos; text.remove_prefix(comma + 1)) {
    comma = text.find(',');
    items.push_back(text.substr(0, comma));
  }
  return items;
}

std::string format_size(std::uint64_t bytes) { return format_quantity(bytes, binary_units); }

std::string format_duration(std::chrono::nanoseconds duration) {
  return format_quantity(static_cast<std::uint64_t>(duration.count()), time_units);
}

std::string format_rounded_size(double bytes) {
  Unit best = binary_units.front();
  for (const Unit& unit : binary_units) {
    if (bytes >= static_cast<double>(unit.factor)) best = unit;
  }
  return fmt::format("{:.{}f} {}", bytes / static_cast<double>(best.factor), best.factor == 1 ? 0 : 1, best.name);
}

}  // namespace yonder::cli
