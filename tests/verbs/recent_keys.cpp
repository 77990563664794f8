#include "verbs/recent_keys.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <random>

namespace yonder::test {
namespace {

TEST(RecentKeys, HoldsExactlyTheLatest) {
  verbs::RecentKeys recent;
  std::deque<std::uint32_t> latest;
  std::mt19937 random(7);  // NOLINT(cert-msc32-c,cert-msc51-cpp): a failure must repeat
  for (int round = 0; round < 5000; ++round) {
    const auto key = static_cast<std::uint32_t>(random() % 2000);
    ASSERT_EQ(recent.has(key), std::ranges::count(latest, key) > 0) << round;
    recent.add(key);
    latest.push_back(key);
    if (latest.size() > verbs::RecentKeys::capacity) latest.pop_front();
  }
}

}  // namespace
}  // namespace yonder::test
