// The values that people type. Each parser throws UsageError, and quotes the text in it.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "yonder/address.hpp"

namespace yonder::cli {

/// A whole decimal number from `least` to `most`.
std::uint64_t parse_count(std::string_view text, std::uint64_t least, std::uint64_t most);

/// `4096`, `64K`, `1.5MiB`, `2GB`. K, M, G and T, alone or with `iB`, are powers of 1024, and with `B` of 1000.
std::uint64_t parse_size(std::string_view text, std::uint64_t least, std::uint64_t most);

/// Sizes between commas. `FIRST..LAST` doubles from the first as far as the last.
std::vector<std::uint64_t> parse_sizes(std::string_view text, std::uint64_t least, std::uint64_t most);

/// `250ms`, `1.5s`, `2min`. A bare number is seconds.
std::chrono::nanoseconds parse_duration(std::string_view text, std::chrono::nanoseconds least,
                                        std::chrono::nanoseconds most);

/// `0.01` or `1%`, as a number from 0 to 1.
double parse_chance(std::string_view text);

/// As `Address::parse`. A bare number is a port on loopback.
Address parse_address(std::string_view text, std::uint16_t default_port);

/// The place of `text` among `names`, whatever its letter case.
std::size_t parse_choice(std::string_view text, std::span<const std::string_view> names);

/// The pieces of `text` between commas.
std::vector<std::string_view> split_list(std::string_view text);

/// In the largest unit that keeps it exact: `8 B`, `64 KiB`.
std::string format_size(std::uint64_t bytes);
std::string format_duration(std::chrono::nanoseconds duration);

/// For a glance: `512 B`, `1.5 MiB`.
std::string format_rounded_size(double bytes);

}  // namespace yonder::cli
