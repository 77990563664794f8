#include "soft/progress/reactor.hpp"

#include <gtest/gtest.h>

namespace yonder::soft {
namespace {

using namespace std::chrono_literals;

TEST(Reactor, DoesNotSleepThroughAnInterruptThatATurnHasSeen) {
  Reactor reactor({.standby = Standby::off});
  const Signal interrupt;
  std::atomic<bool> interrupted = false;
  ASSERT_TRUE(reactor.sleep(0s, interrupt.get(), interrupted));
  interrupted = true;
  interrupt.raise();
  EXPECT_FALSE(reactor.poll());
  const auto start = Clock::now();
  ASSERT_TRUE(reactor.sleep(60s, interrupt.get(), interrupted));
  EXPECT_LT(Clock::now() - start, 30s);
}

}  // namespace
}  // namespace yonder::soft
