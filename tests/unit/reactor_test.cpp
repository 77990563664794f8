#include "soft/progress/reactor.hpp"

#include <gtest/gtest.h>

#include "soft/queues/completion_queue.hpp"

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

TEST(Completer, OfASharedReceiveQueueKnowsOfASuccessInFrontOfAFailure) {
  const auto reactor = std::make_shared<Reactor>(rdma::EngineOptions{.standby = Standby::off});
  const auto queue = std::make_shared<CompletionQueue>(reactor, 4, nullptr, 0);
  Completer completer(queue, 0);
  rdma::Completion completion{};
  for (const Errc status : {Errc::ok, Errc::flushed}) {
    completion.status = status;
    ASSERT_TRUE(completer.push(completion, false));
  }
  EXPECT_TRUE(completer.has_unpolled_success());
  ASSERT_EQ(queue->poll({&completion, 1}), 1U);
  EXPECT_FALSE(completer.has_unpolled_success());
}

}  // namespace
}  // namespace yonder::soft
