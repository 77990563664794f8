// Test data, and memory of the test's own.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace yonder::test {

using Bytes = std::span<const std::byte>;

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view text_of(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

/// A pattern has no zero byte and a prime period, so missing and misplaced bytes both show. `offset` is where in
/// the pattern the bytes begin.
void fill_pattern(std::span<std::byte> bytes, std::size_t seed, std::size_t offset = 0);
testing::AssertionResult has_pattern(Bytes bytes, std::size_t seed, std::size_t offset = 0);

void fill_with(std::span<std::byte> bytes, std::uint8_t value);
testing::AssertionResult is_filled_with(Bytes bytes, std::uint8_t value);
inline testing::AssertionResult is_zero(Bytes bytes) { return is_filled_with(bytes, 0); }

std::uint64_t word_at(Bytes bytes, std::size_t offset = 0);
void set_word(std::span<std::byte> bytes, std::uint64_t value, std::size_t offset = 0);
/// Reads a byte that a device may be writing, as a program that polls memory does.
std::uint8_t peek(Bytes bytes, std::size_t offset);

/// Owns a mapping: of zeroed memory that is resident only once it is touched, or of a file.
class Mapping {
 public:
  explicit Mapping(std::size_t size);
  Mapping(int file, std::size_t size, int protection);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  /// After `PROT_NONE`, any touch ends the process.
  void protect(int protection) const;

 private:
  std::span<std::byte> bytes_;
};

}  // namespace yonder::test
