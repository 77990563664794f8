// Finds leaks of every kind that a process can count, in builds with no sanitizer too.
#pragma once

#include <cstddef>

#include "support/checks.hpp"
#include "support/function_view.hpp"

namespace yonder::test {

struct Holdings {
  std::size_t descriptors = 0;
  std::size_t threads = 0;
  std::size_t allocations = 0;
  std::size_t mappings = 0;

  static Holdings now();
};

/// Checks that the process holds no more than it did. Threads that are ending get a moment to let go, like
/// the one that sees a connect on siw to its end.
void expect_no_more_than(const Holdings& before, Place place = Place::current());
/// Runs `action` twice, since the first time sets up what a process keeps for good, and checks the second.
void expect_no_leak(FunctionView<void()> action, Place place = Place::current());

}  // namespace yonder::test
