#include "cli/bench/pattern.hpp"

#include <endian.h>
#include <fmt/core.h>

#include <cstring>
#include <stdexcept>

namespace yonder::cli::bench {
namespace {

std::uint64_t word_at(std::size_t place, std::uint64_t number) {
  return (number + 1) * 0x9e3779b97f4a7c15 + place / 8 * 0xc2b2ae3d27d4eb4f;
}

std::byte byte_at(std::size_t place, std::uint64_t number) {
  return static_cast<std::byte>(word_at(place, number) >> (place % 8 * 8));
}

}  // namespace

void fill_pattern(std::span<std::byte> bytes, std::uint64_t number) {
  std::size_t place = 0;
  for (; place + 8 <= bytes.size(); place += 8) {
    const std::uint64_t word = htole64(word_at(place, number));
    std::memcpy(&bytes[place], &word, 8);
  }
  for (; place < bytes.size(); ++place) bytes[place] = byte_at(place, number);
}

void check_pattern(std::span<const std::byte> bytes, std::uint64_t number) {
  std::size_t place = 0;
  for (; place + 8 <= bytes.size(); place += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[place], 8);
    if (le64toh(word) != word_at(place, number)) break;
  }
  for (; place < bytes.size(); ++place) {
    if (bytes[place] == byte_at(place, number)) continue;
    throw std::runtime_error(fmt::format("verification failed: byte {} of message {} is {:#04x}, not {:#04x}",
                                         place, number, std::to_integer<int>(bytes[place]),
                                         std::to_integer<int>(byte_at(place, number))));
  }
}

void check_number(const char* what, std::uint64_t found, std::uint64_t expected) {
  if (found == expected) return;
  throw std::runtime_error(fmt::format("verification failed: {} is {}, not {}", what, found, expected));
}

}  // namespace yonder::cli::bench
