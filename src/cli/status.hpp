#pragma once

#include <functional>
#include <stdexcept>
#include <string_view>

namespace yonder::cli {

inline constexpr int exit_done = 0;
inline constexpr int exit_failed = 1;
inline constexpr int exit_usage = 2;

/// The command line is wrong. The message names the argument.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Runs a program's body and gives its exit status. What the body throws is printed after "`program`: ".
/// Within it, a write to a closed pipe or beyond `ulimit -f` fails with its errno.
int run_program(std::string_view program, const std::function<int()>& body);

/// Ctrl-C is the normal end of a server, and gives the status 0. Work that it leaves undone goes through here, so
/// that a script sees a failure.
int fail_if_interrupted(const std::function<int()>& work);

[[noreturn]] void throw_errno(const char* action);

/// Throws errno's error if `result` is negative.
template <class T>
T checked(T result, const char* action) {
  if (result < 0) throw_errno(action);
  return result;
}

}  // namespace yonder::cli
