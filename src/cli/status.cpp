#include "cli/status.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <system_error>

#include "cli/interrupt.hpp"
#include "cli/output.hpp"

namespace yonder::cli {
namespace {

/// A closed pipe or a limit on file size then fails a write, instead of killing the process in silence. A handler,
/// unlike SIG_IGN, is not inherited by the program that `yonder run` starts.
void report_failed_writes() {
  struct sigaction action{};
  action.sa_handler = [](int /*number*/) {};
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGPIPE, SIGXFSZ}) {
    if (!is_ignored(number)) sigaction(number, &action, nullptr);
  }
}

/// Otherwise a socket or the pool's memory would get a closed stream's number, and our output with it. What stands
/// in can be neither read nor written.
void reserve_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) checked(open("/", O_PATH | O_CLOEXEC), "cannot open /");
  }
}

}  // namespace

int run_program(std::string_view program, const std::function<int()>& body) {
  const auto report = [&](const std::exception& error, int status) {
    print_note(fmt::format("{}: {}", program, error.what()));
    return status;
  };
  try {
    reserve_closed_streams();
    report_failed_writes();
    const int status = body();
    checked(std::fflush(stdout), "cannot write to standard output");
    return status;
  } catch (const UsageError& error) {
    return report(error, exit_usage);
  } catch (const std::exception& error) {
    // Ctrl-C reaches every process of the job, so it may show here as a cancellation or as a lost peer.
    return interrupted() && std::ferror(stdout) == 0 ? exit_done : report(error, exit_failed);
  }
}

int fail_if_interrupted(const std::function<int()>& work) {
  try {
    return work();
  } catch (const Error&) {
    if (!interrupted()) throw;
  }
  print_note("yonder: interrupted");
  return exit_failed;
}

void throw_errno(const char* action) { throw std::system_error(errno, std::generic_category(), action); }

}  // namespace yonder::cli
