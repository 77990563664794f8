// Runs the parts of a test as real processes. The test program itself never enters the library, so it has no thread
// when it forks, and no test inherits anything from another.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "support/function_view.hpp"

namespace yonder::test {

struct Role {
  std::string name;
  std::function<void()> body;
};

/// Forks a process for each role and waits for all. The test fails if one has a failed check, an exception, a
/// crash, a sanitizer's report or a leak, or if they take longer than `patience`, scaled. No process outlives the
/// call. The step "NAME ended" is announced as each one ends.
void play(const std::vector<Role>& roles, std::chrono::seconds patience = std::chrono::seconds(30));
/// A play with one role.
void alone(FunctionView<void()> body);

// The rest is for the roles themselves.

pid_t process_of(std::string_view role);
/// SIGSTOP. It returns once every thread has stopped.
void freeze(std::string_view role);
void thaw(std::string_view role);
/// SIGKILL, which is then no failure. It returns once the process is gone.
void kill_role(std::string_view role);
/// For the "server" or the "client": announces "NAME done", and gives the condition on which it may leave.
std::function<bool()> leave_with_the_other(const std::string& role);
/// Ends this role, and reports the test as skipped.
[[noreturn]] void cannot_run(std::string_view reason);
/// Runs `body` in a process forked from this role, which then exits as a role does. Gives its id.
pid_t fork_child(const std::function<void()>& body);
/// Waits for such a process, and checks that it passed.
void expect_child_passes(pid_t child);

}  // namespace yonder::test
