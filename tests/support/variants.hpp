// The transports and kinds of memory that a group of tests runs over.
#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string>
#include <vector>

#include "support/environment.hpp"

namespace yonder::test {

enum class Memory : std::uint8_t { pool, adopted };

struct Variant {
  Transport transport{};
  Memory client = Memory::pool;
  Memory server = Memory::pool;
  std::string name;
};

void PrintTo(const Variant& variant, std::ostream* stream);

/// Those of `transports` that are under test.
std::vector<Variant> on(std::initializer_list<Transport> transports);
std::vector<Variant> on_every_transport();
std::vector<Variant> on_soft_device();
/// Each variant with pool and with adopted memory at each end.
std::vector<Variant> with_every_pairing(const std::vector<Variant>& variants);
/// Each variant with pool memory at both ends, and with adopted memory at both.
std::vector<Variant> with_each_memory(const std::vector<Variant>& variants);

/// Prints the line that lists the current test as not run on this device.
void report_left_out(std::string_view capability);

}  // namespace yonder::test

/// Declares the fixture for TEST_P(group, ...), which runs once for each of `variants`, and so perhaps never.
#define YONDER_TEST_GROUP(group, Fixture, variants)     \
  class group : public Fixture {};                      \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(group); \
  INSTANTIATE_TEST_SUITE_P(, group, testing::ValuesIn(variants), testing::PrintToStringParamName())
