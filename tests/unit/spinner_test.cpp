#include "base/spinner.hpp"

#include <gtest/gtest.h>

#include <array>
#include <utility>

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

/// A thread on a simulated core. A yield lets others run for `others_run`, and work comes `delay` after each wait
/// has begun.
struct SimulatedThread {
  void wait(std::uint64_t delay, std::uint64_t others_run) {
    for (const std::uint64_t due = now + delay; now < due;) {
      if (spinner.should_sleep(now)) {
        ++sleeps;
        spinner.on_wake(due - std::exchange(now, due));
      } else if (spinner.should_yield(now)) {
        ++yields;
        switches += others_run > 0 ? 1 : 0;
        const std::uint64_t start = std::exchange(now, now + 500 + others_run);
        spinner.on_yield(start, now, polls, [] { return switches; });
      } else {
        now += 100;
        polled += 100;
      }
    }
    spinner.on_work();
  }

  static inline std::uint64_t switches = 0;
  Spinner::Polls polls = Spinner::Polls::memory;
  Spinner spinner{spin_limit};
  std::uint64_t now = 1'000'000'000;
  std::uint64_t polled = 0;
  int yields = 0;
  int sleeps = 0;
};

TEST(Spinning, YieldsSeldomOnACoreOfItsOwn) {
  SimulatedThread thread;
  for (int turn = 0; turn < 5000; ++turn) thread.wait(5000, 0);
  EXPECT_TRUE(thread.spinner.pays());
  EXPECT_EQ(thread.sleeps, 0);
  EXPECT_LT(thread.yields, 5000 / 8);
}

TEST(Spinning, GivesWayAtOnceToThreadsThatWaitForTheCoreAndResumesWhenTheyHaveGone) {
  SimulatedThread thread;
  for (int turn = 0; turn < 1000; ++turn) thread.wait(100'000, 100'000);
  EXPECT_FALSE(thread.spinner.pays());
  EXPECT_EQ(thread.sleeps, 0);
  EXPECT_LT(thread.polled, 1000 * 1500);

  for (int turn = 0; turn < 100; ++turn) thread.wait(5000, 0);
  EXPECT_TRUE(thread.spinner.pays());
}

TEST(Spinning, OnSocketsMakesWayForSleepingWhileTheCoreIsShared) {
  SimulatedThread thread{.polls = Spinner::Polls::sockets};
  for (int turn = 0; turn < 5000; ++turn) thread.wait(100'000, 100'000);
  EXPECT_GT(thread.sleeps, 4900);

  for (int turn = 0; turn < 50'000; ++turn) thread.wait(5000, 0);
  EXPECT_TRUE(thread.spinner.pays());
}

TEST(Spinning, GoesOnAfterALoneLongYield) {
  SimulatedThread thread;
  for (int turn = 0; turn < 1000; ++turn) thread.wait(100'000, turn % 100 == 50 ? 4'000'000 : 100'000);
  EXPECT_EQ(thread.sleeps, 0);
}

TEST(Spinning, LosesLittleTimeToAThreadThatKeepsTheCoreForWholeTimeSlices) {
  constexpr std::uint64_t delay = 20'000;
  constexpr std::uint64_t waits = 200'000;
  SimulatedThread thread;
  const std::uint64_t start = thread.now;
  for (std::uint64_t turn = 0; turn < waits; ++turn) thread.wait(delay, 4'000'000);
  EXPECT_LT(thread.now - start, waits * delay * 21 / 20);

  for (std::uint64_t turn = 0; turn < waits; ++turn) thread.wait(delay, 0);
  EXPECT_TRUE(thread.spinner.pays());
}

}  // namespace
}  // namespace yonder
