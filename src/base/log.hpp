// The log that YONDER_LOG turns on: a level, `area=level` pairs or both, such as "warn,iwarp=debug".
#pragma once

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace yonder::log {

enum class Level : std::uint8_t { off, error, warn, info, debug };
enum class Area : std::uint8_t { connection, memory, progress, shm, iwarp, verbs };

struct Settings {
  std::array<Level, 6> levels{Level::error, Level::error, Level::error, Level::error, Level::error, Level::error};
  std::string_view not_understood;  ///< The last item that was skipped.
};

Settings parse_settings(std::string_view text) noexcept;
bool enabled(Area area, Level level) noexcept;
void write_line(Area area, Level level, fmt::string_view format, fmt::format_args arguments) noexcept;

template <class... Arguments>
void write(Area area, Level level, fmt::format_string<const Arguments&...> format,
           const Arguments&... arguments) noexcept {
  if (enabled(area, level)) write_line(area, level, format, fmt::make_format_args(arguments...));
}

}  // namespace yonder::log
