// What --verify sends: bytes that differ with their place in the message and with the message's number.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace yonder::cli::bench {

void fill_pattern(std::span<std::byte> bytes, std::uint64_t number);

/// Throws, and names the first wrong byte, unless `fill_pattern` gives these bytes.
void check_pattern(std::span<const std::byte> bytes, std::uint64_t number);

/// Throws unless the two are equal.
void check_number(const char* what, std::uint64_t found, std::uint64_t expected);

}  // namespace yonder::cli::bench
