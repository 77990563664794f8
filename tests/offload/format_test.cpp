// The formats are kept for good, so these tests spell them out.
#include <gtest/gtest.h>

#include "offload/format.hpp"
#include "support/checks.hpp"

namespace yonder::test {
namespace {

std::string hex(std::span<const std::byte> bytes) {
  std::string text;
  for (const std::byte byte : bytes) {
    for (const int shift : {4, 0}) text += "0123456789abcdef"[std::to_integer<int>(byte) >> shift & 15];
  }
  return text;
}

template <class Value>
void expect_exact_decoding(const Value& value) {
  std::vector<std::byte> bytes = value.encode();
  EXPECT_TRUE(Value::decode(bytes) == value);
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    expect_error([&] { return Value::decode(std::span(bytes).first(size)); }, Errc::invalid_argument);
  }
  bytes[0] = std::byte{2};
  expect_mentions(ending_of([&] { return Value::decode(bytes); }).what(), "version");
  bytes.emplace_back();
  expect_mentions(ending_of([&] { return Value::decode(bytes); }).what(), "length");
}

TEST(OffloadFormat, HeadersHaveTheirLayout) {
  std::array<std::byte, offload::CallHeader::encoded_size> call{};
  offload::CallHeader{1, 2, 3, 4, 5, 6, 7}.encode(call.data());
  EXPECT_EQ(hex(call), "000000010000000200000000000000030000000400050607");
  std::array<std::byte, offload::AnswerHeader::encoded_size> answer{};
  offload::AnswerHeader{1, 2, 3, offload::Status::log_full}.encode(answer.data());
  EXPECT_EQ(hex(answer), "00000001000000020000000000000003000d");
}

TEST(OffloadFormat, AreasAndTicketsDecodeOnlyFromTheirWholeEncodings) {
  const offload::Area area{1, 2, 3};
  EXPECT_EQ(hex(area.encode()), "01000000000000000100000000000000020000000000000003");
  expect_exact_decoding(area);
  expect_error([&] { return area.slice(2, 2); }, Errc::invalid_argument);
  expect_error([] { return offload::Area::decode(offload::Area{1, ~0ULL, 2}.encode()); }, Errc::invalid_argument);

  const offload::Ticket ticket{"a:1", 2, {std::byte{3}}};
  EXPECT_EQ(hex(ticket.encode()), "010000000000000002030000000000000000000000000000000003613a31");
  expect_exact_decoding(ticket);
}

}  // namespace
}  // namespace yonder::test
