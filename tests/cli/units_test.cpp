#include "cli/units.hpp"

#include <gtest/gtest.h>

#include "cli/status.hpp"

namespace yonder::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t tebibyte = std::uint64_t{1} << 40;

TEST(Units, SizesAreReadAsPeopleWriteThem) {
  const std::map<std::string, std::uint64_t> sizes{{"0", 0},          {"4096", 4096},       {"010", 10},
                                                   {"8B", 8},         {"64K", 65'536},      {"64k", 65'536},
                                                   {"1MiB", 1 << 20}, {" 1 mib ", 1 << 20}, {"1.5K", 1536},
                                                   {"2kB", 2000},     {"1.1MB", 1'100'000}, {"4G", 1ULL << 32},
                                                   {"1T", tebibyte}};
  for (const auto& [text, bytes] : sizes) EXPECT_EQ(parse_size(text, 0, tebibyte), bytes) << text;
}

TEST(Units, WhatIsNotASizeIsRefused) {
  for (const char* text : {"", " ", "K", ".", "-1", "+1", "1e3", "0x10", "1.5", "1,024", "1KK", "1 2", "inf", "2T",
                           "18446744073709551617"}) {
    EXPECT_THROW(parse_size(text, 0, tebibyte), UsageError) << text;
  }
}

TEST(Units, ASweepDoublesAndMayStandInAList) {
  EXPECT_EQ(parse_sizes("3..20, 1.5K..3K,7", 1, tebibyte), (std::vector<std::uint64_t>{3, 6, 12, 1536, 3072, 7}));
  for (const char* text : {"8,", ",8", "8..", "..8", "8..4", "1..2..4"}) {
    EXPECT_THROW(parse_sizes(text, 1, tebibyte), UsageError) << text;
  }
}

TEST(Units, TimesTakeUnitsAndABareNumberIsSeconds) {
  const std::map<std::string, std::chrono::nanoseconds> times{
      {"250ms", 250ms}, {"0.3", 300ms}, {"2", 2s}, {"1.5 s", 1500ms}, {"10us", 10us}, {"10µs", 10us}, {"2m", 2min}};
  for (const auto& [text, time] : times) EXPECT_EQ(parse_duration(text, 0s, 1h), time) << text;
  for (const char* text : {"", "ms", "-1s", "1d", "61min", "99999999999999999999h"}) {
    EXPECT_THROW(parse_duration(text, 0s, 1h), UsageError) << text;
  }
}

TEST(Units, AnAddressMayLeaveOutItsPortOrBeOnlyAPort) {
  EXPECT_EQ(parse_address("node7", 7174).to_string(), "node7:7174");
  EXPECT_EQ(parse_address("9000", 7174).to_string(), "127.0.0.1:9000");
  EXPECT_THROW(parse_address("70000", 7174), UsageError);
}

TEST(Units, APrintedSizeIsExact) {
  EXPECT_EQ(format_size(0), "0 B");
  EXPECT_EQ(format_size(1025), "1025 B");
  EXPECT_EQ(format_size(1536 << 10), "1536 KiB");
  EXPECT_EQ(format_size(64 << 20), "64 MiB");
}

}  // namespace
}  // namespace yonder::cli
