#include "cli/recording/survey.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "cli/interrupt.hpp"
#include "cli/recording/connections.hpp"

namespace yonder::cli::recording {
namespace {

/// What is assumed of a message whose size rmitm did not record: its default block.
constexpr std::uint32_t clipped_message_size = 1 << 20;

std::string describe_snap(const Reader& reader, const Event& event) {
  return fmt::format("{}: the {}'s message was snapped to {} of its {}{} bytes", reader.where(),
                     name_of(event.side), event.bytes.size(), event.size, event.clipped ? " or more" : "");
}

class Surveyor {
 public:
  explicit Surveyor(const ReplayOptions& options)
      : options_(options), reader_(options.path, options.first_speaker()) {}

  Survey run() {
    try {
      while (const std::optional<Event> event = connections_.next(reader_)) {
        throw_if_interrupted();
        if (found_.events == 0) found_.connection = event->connection;
        if (event->connection == options_.connection.value_or(found_.connection)) look_at(*event);
      }
    } catch (const CutError& error) {
      if (found_.events == 0) throw;
      found_.cut = error.what();
    }
    const std::set<std::uint32_t>& numbers = connections_.numbers();
    if (numbers.empty()) throw FormatError(options_.path + ": it has no packets, so there is nothing to play");
    const std::string contents =
        fmt::format("{} {}, from {} to {}", numbers.size(), numbers.size() == 1 ? "connection" : "connections",
                    *numbers.begin(), *numbers.rbegin());
    if (found_.events == 0) {
      throw FormatError(
          fmt::format("{}: it has no connection {}, but {}", options_.path, *options_.connection, contents));
    }
    if (numbers.size() > 1 && !options_.connection) {
      found_.notes.push_back(fmt::format("{} has {}; playing {}, and --connection picks another", options_.path,
                                         contents, found_.connection));
    }
    return std::move(found_);
  }

 private:
  void look_at(const Event& event) {
    ++found_.events;
    const bool ours = event.side == options_.role();
    if (event.kind == Kind::open && ours) found_.private_data.assign(event.bytes.begin(), event.bytes.end());
    if (event.kind == Kind::close) found_.closed = true;
    if (event.kind != Kind::message) return;
    if (ours) {
      if (!event.is_whole()) throw FormatError(describe_snap(reader_, event) + ", so it cannot be sent");
      run_ = 0;
      return;
    }
    if (!event.is_whole() && !std::exchange(snap_noted_, true)) {
      found_.notes.push_back(describe_snap(reader_, event) + "; of such messages only what was kept is compared");
    }
    found_.largest_expected =
        std::max({found_.largest_expected, event.size, event.clipped ? clipped_message_size : 0});
    found_.longest_expected_run = std::max(found_.longest_expected_run, ++run_);
  }

  const ReplayOptions& options_;
  Reader reader_;
  Survey found_;
  Connections connections_;
  std::uint32_t run_ = 0;
  bool snap_noted_ = false;
};

}  // namespace

Survey survey(const ReplayOptions& options) {
  struct stat status{};
  if (stat(options.path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    throw FormatError(options.path + ": it is not a regular file, and replay reads a recording twice");
  }
  return Surveyor(options).run();
}

}  // namespace yonder::cli::recording
