#include <fmt/core.h>

#include <cstdlib>
#include <memory>

#include "cli/commands.hpp"
#include "cli/stats/command.hpp"
#include "cli/status.hpp"
#include "yonder/options.hpp"

namespace yonder::cli {
namespace {

bool is_socket_prefix(std::string_view text) { return text.starts_with('@') || text.find('/') != text.npos; }

std::string socket_prefix(Text text) {
  if (is_socket_prefix(text)) return text;
  throw UsageError(fmt::format("'{}' is neither a path with a slash nor @NAME", text));
}

/// The same variable then serves a program and its reader.
std::string default_socket_prefix() {
  const char* variable = std::getenv("YONDER_STATS");
  return std::string(variable != nullptr && is_socket_prefix(variable) ? variable
                                                                       : DomainOptions().statistics_prefix);
}

}  // namespace

void declare_stats(Command& program) {
  using namespace std::chrono_literals;
  const auto options = std::make_shared<stats::Options>();
  options->prefix = default_socket_prefix();
  Command command = program.add("stats", "Show the counters of running programs",
                                "  YONDER_STATS=1 yonder ping --listen 7174 &     a program to look at, and then:\n"
                                "  yonder stats\n"
                                "  yonder stats --watch\n"
                                "  yonder stats --prometheus > yonder.prom");
  command.values("pid", "PID", options->pids, count_in(1, INT32_MAX), "The programs (default: all of yours)");
  command.value("--prefix", "PREFIX", options->prefix, socket_prefix,
                "What the sockets' names start with (default: as in YONDER_STATS, or @yonder-stats-)");
  command.flag("--watch", options->watch, "A live view, until Ctrl-C");
  command.value("--interval", "TIME", options->interval, time_in(10ms, 24h), "Between its frames (default: 1s)");
  command.value("--count", "COUNT", options->count, count_in(1, UINT64_MAX), "End it after this many frames");
  command.value("--connections", "COUNT", options->connections, count_in(0, UINT32_MAX),
                "Show only each program's busiest (default: 20, or all for --prometheus)");
  command.value("--timeout", "TIME", options->timeout, time_in(1ms, 24h),
                "For each program's answer (default: 2s)");
  command.flag("--json", options->json, "Print each program's whole report as one object");
  command.flag("--prometheus", options->prometheus, "Print metrics in Prometheus's text format");
  command.runs([=] {
    options->watch = options->watch || options->interval || options->count;
    if (options->prometheus && (options->json || options->watch)) {
      throw UsageError(
          "--prometheus prints one report, so it goes with none of --json, --watch, --interval and --count");
    }
    if (options->json && options->connections)
      throw UsageError("--json prints every connection; leave out --connections");
    return stats::run(*options);
  });
}

}  // namespace yonder::cli
