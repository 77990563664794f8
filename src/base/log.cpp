#include "base/log.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "base/clock.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"

namespace yonder::log {
namespace {

constexpr std::array<std::string_view, 5> level_names{"off", "error", "warn", "info", "debug"};
constexpr std::array<std::string_view, 6> area_names{"connection", "memory", "progress", "shm", "iwarp", "verbs"};

Settings read_settings() noexcept {
  const char* text = secure_getenv("YONDER_LOG");
  const Settings settings = parse_settings(text == nullptr ? "" : text);
  if (!settings.not_understood.empty()) {
    write_line(
        Area::connection, Level::error,
        "YONDER_LOG: '{}' is not LEVEL or AREA=LEVEL; levels are off, error, warn, info and debug, and areas "
        "are connection, memory, progress, shm, iwarp and verbs",
        fmt::make_format_args(settings.not_understood));
  }
  return settings;
}

}  // namespace

Settings parse_settings(std::string_view text) noexcept {
  Settings settings;
  std::array<bool, area_names.size()> named{};
  while (!text.empty()) {
    const std::string_view item = trim(take_until(text, ','));
    const std::size_t equals = item.find('=');
    const bool general = equals == std::string_view::npos;
    const auto level = find_name(level_names, general ? item : trim(item.substr(equals + 1)));
    const auto area = find_name(area_names, trim(item.substr(0, equals)));
    if (!level || (!general && !area)) {
      if (!item.empty()) settings.not_understood = item;
      continue;
    }
    for (std::size_t i = 0; i < named.size(); ++i) {
      if (general ? named[i] : i != area) continue;
      settings.levels[i] = static_cast<Level>(*level);
      named[i] = !general;
    }
  }
  return settings;
}

bool enabled(Area area, Level level) noexcept {
  static const Settings settings = read_settings();
  return level <= settings.levels[static_cast<std::size_t>(area)];
}

void write_line(Area area, Level level, fmt::string_view format, fmt::format_args arguments) noexcept {
  try {
    const std::chrono::duration<double> now = Clock::now().time_since_epoch();
    const std::string line = fmt::format(
        "yonder[{}] {:.6f} {} {}: {}\n", getpid(), now.count(), level_names[static_cast<std::size_t>(level)],
        area_names[static_cast<std::size_t>(area)], printable(fmt::vformat(format, arguments)));
    std::fputs(line.c_str(), stderr);
  } catch (const std::exception&) {
    std::fputs("yonder: no memory for a log line\n", stderr);
  }
}

}  // namespace yonder::log
