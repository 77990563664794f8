#include <gtest/gtest.h>

#include "cli/bench/meter.hpp"
#include "cli/bench/pattern.hpp"
#include "cli/bench/plan.hpp"
#include "yonder/options.hpp"

namespace yonder::cli::bench {
namespace {

using namespace std::chrono_literals;

constexpr Plan largest_plan{
    bench::Test::read_bw, Api::queues, Memory::adopted, true, false, true, max_size, max_depth,
    max_offset,           max_duration};

TEST(BenchPlan, FitsInPrivateDataAndComesBackTheSame) {
  EXPECT_LE(largest_plan.encode().size(), max_private_data);
  EXPECT_EQ(Plan::decode(largest_plan.encode()), largest_plan);
  EXPECT_EQ(Plan::decode(Plan().encode()), Plan());
}

TEST(BenchPlan, AnyByteOutOfRangeAndAnyOtherLengthIsRefused) {
  const std::vector<std::byte> good = largest_plan.encode();
  for (std::size_t place = 0; place < good.size(); ++place) {
    EXPECT_THROW(Plan::decode(std::span(good).first(place)), std::runtime_error) << place;
    std::vector<std::byte> bad = good;
    bad[place] = std::byte{0xff};
    if (bad == good) continue;
    EXPECT_THROW(Plan::decode(bad), std::runtime_error) << place;
  }
  EXPECT_THROW(Plan::decode(Plan{.size = 0}.encode()), std::runtime_error);
  EXPECT_THROW(Plan::decode(Plan{.depth = 0}.encode()), std::runtime_error);
}

TEST(BenchPlan, OnlyVerifyingGivesEachOperationMemoryOfItsOwn) {
  Plan plan{.test = bench::Test::write_bw, .size = 4096, .depth = 256};
  EXPECT_EQ(plan.area_size(), 4096U);
  plan.verify = true;
  EXPECT_EQ(plan.area_size(), 256U * 4096);
  EXPECT_EQ(largest_plan.area_size(), max_offset + max_depth * max_size);
}

TEST(BenchPattern, AnyChangedBitAShiftAndTheMessageBeforeAreCaught) {
  for (const std::size_t size : {1U, 8U, 29U}) {
    std::vector<std::byte> bytes(size + 8);
    fill_pattern(bytes, 5);
    const std::span message = std::span(bytes).first(size);
    EXPECT_NO_THROW(check_pattern(message, 5));
    EXPECT_THROW(check_pattern(message, 6), std::runtime_error);
    EXPECT_THROW(check_pattern(std::span(bytes).subspan(8), 5), std::runtime_error);
    for (std::byte& byte : message) {
      byte ^= std::byte{0x10};
      EXPECT_THROW(check_pattern(message, 5), std::runtime_error);
      byte ^= std::byte{0x10};
    }
  }
}

TEST(BenchHistogram, PercentilesAreExactForSmallValuesAndCloseForAny) {
  for (const std::uint64_t scale : {1ULL, 997ULL, 1ULL << 57}) {
    Histogram histogram;
    for (std::uint64_t value = 100; value > 0; --value) histogram.add(value * scale);
    const auto unit = static_cast<double>(scale);
    EXPECT_NEAR(histogram.percentile(0.5) / unit, 50, scale == 1 ? 0 : 0.1);
    EXPECT_NEAR(histogram.percentile(0.99) / unit, 99, scale == 1 ? 0 : 0.2);
  }
}

TEST(BenchMeter, CountsTheStepsOfTheSecondRunAndIncludesWhatFollowsThem) {
  std::vector<std::uint64_t> runs;
  const Figures figures = Meter::measure({.duration = 2ms, .operations_per_step = 3}, [&](Meter& meter) {
    runs.push_back(0);
    while (meter.step()) ++runs.back();
    EXPECT_FALSE(meter.step());
    std::this_thread::sleep_for(10ms);
  });
  ASSERT_EQ(runs.size(), 2U);
  EXPECT_EQ(figures.operations, 3 * runs[1]);
  EXPECT_GE(figures.mean_us * static_cast<double>(figures.operations), 12'000);
}

TEST(BenchMeter, GroupsOnlyStepsThatAreShorterThanASample) {
  const auto per_sample = [](std::chrono::nanoseconds shortest_sample) {
    const auto loop = [](Meter& meter) {
      while (meter.step()) std::this_thread::sleep_for(10us);
    };
    return Meter::measure({.duration = 1ms, .shortest_sample = shortest_sample}, loop).per_sample;
  };
  EXPECT_EQ(per_sample(5us), 1U);
  EXPECT_GT(per_sample(1h), 1U);
}

}  // namespace
}  // namespace yonder::cli::bench
