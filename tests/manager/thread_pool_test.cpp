#include "base/thread_pool.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <latch>

namespace yonder {
namespace {

TEST(ThreadPool, GrowsUntilNoJobWaitsBehindAnother) {
  std::latch all_running(4);
  std::atomic<int> on_the_pool = 0;
  ThreadPool pool("test");
  pool.start(1, 4);
  for (int i = 0; i < 4; ++i) {
    pool.run([&] {
      all_running.arrive_and_wait();
      on_the_pool += pool.owns_this_thread() ? 1 : 0;
    });
  }
  pool.stop();
  EXPECT_EQ(on_the_pool, 4);
}

TEST(ThreadPool, WithoutThreadsRunsAJobWithinTheCall) {
  int ran_here = 0;
  ThreadPool pool("test");
  const auto job = [&] { ran_here += pool.owns_this_thread() ? 0 : 1; };
  pool.run(job);
  pool.start(1, 1);
  pool.stop();
  pool.run(job);
  EXPECT_EQ(ran_here, 2);
}

}  // namespace
}  // namespace yonder
