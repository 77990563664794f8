#include "cli/progress.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "cli/output.hpp"
#include "cli/units.hpp"

namespace yonder::cli {
namespace {

constexpr const char* wipe_line = "\r\x1b[K";

std::size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(std::string_view label, std::optional<std::uint64_t> total)
    : label_(terminal_text(label)), total_(total), on_terminal_(isatty(STDERR_FILENO) == 1) {}

Progress::~Progress() {
  if (drawn_) std::fputs(wipe_line, stderr);
}

void Progress::update(std::uint64_t bytes) {
  if (!on_terminal_) return;
  const Clock::time_point now = Clock::now();
  const std::chrono::duration<double> passed = now - last_time_;
  if (passed < interval) return;

  const auto done = static_cast<double>(bytes);
  std::string line = fmt::format("{}: {}", label_, format_rounded_size(done));
  if (total_ >= bytes && total_ > 0U) {
    const auto total = static_cast<double>(*total_);
    line += fmt::format(" of {} ({}%)", format_rounded_size(total), static_cast<int>(100 * done / total));
  }
  const double rate = std::max(done - static_cast<double>(last_bytes_), 0.0) / passed.count();
  line += fmt::format(", {}/s", format_rounded_size(rate));
  // A line that wraps could not be wiped. Its figures are at the end, so the label gives way.
  line.erase(0, line.size() - std::min(line.size(), terminal_columns() - 1));
  std::fputs((wipe_line + line).c_str(), stderr);
  drawn_ = true;
  last_time_ = now;
  last_bytes_ = bytes;
}

}  // namespace yonder::cli
