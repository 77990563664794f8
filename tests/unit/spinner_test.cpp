#include "base/spinner.hpp"

#include <gtest/gtest.h>

#include <array>

namespace yonder {
namespace {

constexpr std::uint64_t spin_limit = 200'000;

struct Waited {
  std::uint64_t polled;
  bool slept;
};

/// One wait for work that comes after `delay`. Sleeping adds `waking` to that.
Waited wait_for_work(Spinner& spinner, std::uint64_t delay, std::uint64_t waking) {
  std::uint64_t now = 0;
  while (now < delay && !spinner.should_sleep(now)) now += 1000;
  if (now < delay) spinner.on_wake(delay - now + waking);
  spinner.on_work();
  return {now, now < delay};
}

TEST(Spinning, ResumesBetweenPeersThatAreSlowerToWakeThanItLasts) {
  for (const std::uint64_t waking : {spin_limit * 5 / 4, 2 * spin_limit}) {
    std::array<Spinner, 2> peers{Spinner(spin_limit), Spinner(spin_limit)};
    bool slept = true;
    int sleeps = 0;
    for (std::size_t turn = 0; turn < 1000; ++turn) {
      slept = wait_for_work(peers[turn % 2], 2000 + (slept ? waking : 0), waking).slept;
      sleeps += slept ? 1 : 0;
    }
    EXPECT_LT(sleeps, 10) << "waking takes " << waking;
  }
}

TEST(Spinning, TakesLittleOfTheTimeBetweenSparseEvents) {
  for (const std::uint64_t gap : {2 * spin_limit, 5 * spin_limit, 8 * spin_limit, 50 * spin_limit}) {
    Spinner spinner(spin_limit);
    std::uint64_t polled = 0;
    for (int event = 0; event < 5000; ++event) polled += wait_for_work(spinner, gap, 5000).polled;
    EXPECT_LT(polled, 5000 * gap / 50) << "events every " << gap;
  }
}

TEST(Spinning, IsRareAndNeverLongOnASharedCore) {
  Spinner spinner(spin_limit);
  std::uint64_t polled = 0;
  for (int turn = 0; turn < 5000; ++turn) {
    std::uint64_t now = 0;
    while (!spinner.should_sleep(now)) now += 1000;
    ASSERT_LE(now, spin_limit);
    polled += now;
    spinner.on_wake(10'000);
    spinner.on_work();
  }
  EXPECT_LT(polled, 5000 * spin_limit / 50);
}

}  // namespace
}  // namespace yonder
