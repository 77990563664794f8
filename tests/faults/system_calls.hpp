// Fails the system calls that the library makes itself, on every thread, as the kernel does when it runs short.
#pragma once

#include <cstddef>

namespace yonder::test {

/// Makes the call after `skipped` more fail, once.
void fail_system_call(std::size_t skipped);
/// Takes that back, and says whether it had failed by then.
bool stop_failing_system_calls();

}  // namespace yonder::test
