#include "cli/status.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <system_error>

#include "cli/interrupt.hpp"
#include "cli/output.hpp"

namespace yonder::cli {

int run_program(std::string_view program, const std::function<int()>& body) {
  const auto report = [&](const std::exception& error, int status) {
    print_note(fmt::format("{}: {}", program, error.what()));
    return status;
  };
  try {
    const int status = body();
    checked(std::fflush(stdout), "cannot write to standard output");
    return status;
  } catch (const UsageError& error) {
    return report(error, exit_usage);
  } catch (const std::exception& error) {
    // Ctrl-C reaches every process of the job, so it may show here as a cancellation or as a lost peer.
    return interrupted() ? exit_done : report(error, exit_failed);
  }
}

void report_failed_writes() {
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
}

void throw_errno(const char* action) { throw std::system_error(errno, std::generic_category(), action); }

}  // namespace yonder::cli
