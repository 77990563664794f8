#include "faults/holdings.hpp"

#include "support/allocations.hpp"
#include "support/resources.hpp"
#include "support/steps.hpp"

namespace yonder::test {

Holdings Holdings::now() {
  Holdings held{.descriptors = open_descriptors(), .threads = running_threads()};
  held.mappings = shared_mappings().size();
  held.allocations = live_allocations();
  return held;
}

void expect_no_more_than(const Holdings& before, Place place) {
  const auto deadline = Clock::now() + limit(2s);
  Holdings after;
  sleep_until([&] {
    after = Holdings::now();
    return (after.descriptors <= before.descriptors && after.threads <= before.threads &&
            after.allocations <= before.allocations && after.mappings <= before.mappings) ||
           Clock::now() > deadline;
  });
  const testing::ScopedTrace trace(place.file_name(), static_cast<int>(place.line()), "nothing should have leaked");
  EXPECT_LE(after.descriptors, before.descriptors);
  EXPECT_LE(after.threads, before.threads);
  EXPECT_LE(after.allocations, before.allocations);
  EXPECT_LE(after.mappings, before.mappings);
}

void expect_no_leak(FunctionView<void()> action, Place place) {
  action();
  const Holdings before = Holdings::now();
  action();
  expect_no_more_than(before, place);
}

}  // namespace yonder::test
