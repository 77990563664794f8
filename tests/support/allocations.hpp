// Counts and fails calls of operator new, on every thread. A program gets this by linking yonder_test_allocations.
#pragma once

#include <cstddef>

namespace yonder::test {

/// How many there have been.
std::size_t allocations();
/// How many have not been freed.
std::size_t live_allocations();

/// Makes the allocation after `skipped` more fail, once.
void fail_allocation(std::size_t skipped);
/// Takes that back, and says whether it had failed by then.
bool stop_failing_allocations();

}  // namespace yonder::test
