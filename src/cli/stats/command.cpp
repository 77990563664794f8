#include "cli/stats/command.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "cli/interrupt.hpp"
#include "cli/output.hpp"
#include "cli/stats/prometheus.hpp"
#include "cli/stats/sockets.hpp"
#include "cli/stats/view.hpp"
#include "cli/status.hpp"

namespace yonder::cli::stats {
namespace {

constexpr std::size_t connections_for_people = 20;

struct Survey {
  std::vector<Report> reports;
  Lines problems;
};

Survey take_survey(const Options& options) {
  Survey survey;
  std::vector<std::uint64_t> missing = options.pids;
  for (const auto& [pid, name] : find_sockets(options.prefix)) {
    if (!options.pids.empty() && std::ranges::count(options.pids, pid) == 0) continue;
    try {
      std::optional<std::string> text = read_socket(name, options.timeout);
      if (!text) continue;
      survey.reports.emplace_back(parse_report(std::move(*text))).socket = name;
    } catch (const std::runtime_error& error) {
      survey.problems.push_back(fmt::format("{}: {}", name, error.what()));
    }
    std::erase(missing, pid);
  }
  const std::string advice =
      fmt::format("at {}PID; start it with YONDER_STATS=1, or give its --prefix", options.prefix);
  for (const std::uint64_t pid : missing) {
    survey.problems.push_back(fmt::format("no program of yours with the id {} has statistics {}", pid, advice));
  }
  if (survey.reports.empty() && survey.problems.empty()) {
    survey.problems.push_back("no program of yours has statistics " + advice);
  }
  return survey;
}

void print_problems(const Survey& survey) {
  for (const std::string& problem : survey.problems) print_note("yonder: " + problem);
}

std::string joined(const Lines& lines) {
  std::string text;
  for (const std::string& line : lines) text.append(line).push_back('\n');
  if (!text.empty()) text.pop_back();
  return text;
}

/// Draws over the frame before, which does not flicker as clearing the screen would.
void draw_on_terminal(Lines lines) {
  if (winsize size{}; ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 1 && size.ws_col > 1) {
    lines.resize(std::min<std::size_t>(lines.size(), size.ws_row - 1U));
    for (std::string& line : lines) line.resize(std::min<std::size_t>(line.size(), size.ws_col - 1U));
  }
  for (std::string& line : lines) line += "\x1b[K";
  print_line("\x1b[H" + joined(lines) + "\x1b[J");
}

int report_once(const Options& options) {
  const Survey survey = take_survey(options);
  if (options.prometheus && !survey.reports.empty()) {
    print_line(as_prometheus(survey.reports, options.connections.value_or(SIZE_MAX)));
  } else {
    for (const Report& report : survey.reports) {
      if (!options.json && &report != &survey.reports.front()) print_line("");
      print_line(options.json ? report.json
                              : joined(describe(report, options.connections.value_or(connections_for_people))));
    }
  }
  print_problems(survey);
  return survey.problems.empty() ? exit_done : exit_failed;
}

/// Returns false if one of `signals` came first.
bool pause_until(std::chrono::steady_clock::time_point until, const sigset_t& signals) {
  for (;;) {
    const auto left =
        std::max<std::int64_t>(std::chrono::nanoseconds(until - std::chrono::steady_clock::now()).count(), 0);
    const timespec time{.tv_sec = left / 1'000'000'000, .tv_nsec = left % 1'000'000'000};
    if (sigtimedwait(&signals, nullptr, &time) > 0) return false;
    if (errno != EINTR) return true;
  }
}

int watch(const Options& options) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : interrupting_signals()) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  std::vector<Report> before;
  for (std::uint64_t frame = 1;; ++frame) {
    const auto next = std::chrono::steady_clock::now() + options.interval.value_or(std::chrono::seconds(1));
    Survey survey = take_survey(options);
    if (options.json) {
      for (const Report& report : survey.reports) print_line(report.json);
      print_problems(survey);
    } else if (Lines lines =
                   live_frame(survey.reports, before, options.connections.value_or(connections_for_people));
               isatty(STDOUT_FILENO) != 0) {
      for (const std::string& problem : survey.problems) lines.insert(lines.begin() + 1, terminal_text(problem));
      draw_on_terminal(std::move(lines));
    } else {
      print_line(joined(lines) + '\n');
      print_problems(survey);
    }
    if (frame == options.count) return survey.problems.empty() ? exit_done : exit_failed;
    before = std::move(survey.reports);
    if (!pause_until(next, signals)) return exit_done;
  }
}

}  // namespace

int run(const Options& options) { return options.watch ? watch(options) : report_once(options); }

}  // namespace yonder::cli::stats
