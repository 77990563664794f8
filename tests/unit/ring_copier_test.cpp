#include "soft/shm/ring_copier.hpp"

#include <gtest/gtest.h>

#include "unit/seeded.hpp"

namespace yonder::soft::shm {
namespace {

/// How many of these runs take the second way.
int run_race(Race& race, int runs, std::uint64_t first_time, std::uint64_t second_time) {
  int seconds = 0;
  for (int i = 0; i < runs; ++i) {
    const bool second = race.second_is_next();
    seconds += second ? 1 : 0;
    race.note(second ? second_time : first_time);
  }
  return seconds;
}

TEST(CopyRace, KeepsToTheFasterWayAndFollowsAChange) {
  Race race;
  run_race(race, 64, 5000, 2000);
  EXPECT_EQ(run_race(race, 640, 5000, 2000), 630);
  run_race(race, 640, 1000, 2000);
  EXPECT_EQ(run_race(race, 640, 1000, 2000), 10);
}

TEST(CopyRace, IsNotSwayedByOneInterruptedRun) {
  Race race;
  run_race(race, 64, 1000, 2000);
  run_race(race, 1, 10'000'000, 2000);
  EXPECT_FALSE(race.second_is_next());
}

TEST(RingCopies, AreExactEitherWayFromAnyAddress) {
  constexpr std::size_t size = 256;
  const std::vector<std::byte> source = Seeded(5).bytes(2 * size);
  RingCopier copier;
  for (std::size_t offset = 0; offset < size; ++offset) {
    alignas(64) std::array<std::byte, size + 1> ring{};
    copier.copy(ring.data(), &source[offset], size);
    ASSERT_TRUE(std::ranges::equal(std::span(ring).first(size), std::span(source).subspan(offset, size)));
    ASSERT_EQ(ring.back(), std::byte{0});
  }
}

}  // namespace
}  // namespace yonder::soft::shm
