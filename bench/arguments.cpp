#include "arguments.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/bench/plan.hpp"
#include "cli/status.hpp"
#include "cli/units.hpp"

namespace yonder::bench {

using namespace cli;

Arguments parse_arguments(int count, char** words, std::span<const std::string_view> tests) {
  constexpr std::array<std::string_view, 8> names{"--size", "--offset",    "--count",  "--duration",
                                                  "--cpus", "--transport", "--listen", "--connect"};
  constexpr std::array<std::string_view, 2> transports{"shm", "iwarp"};
  if (count % 2 != 0) {
    throw UsageError(fmt::format("give one of {}, and then any of {}, each with a value", fmt::join(tests, ", "),
                                 fmt::join(names, ", ")));
  }
  Arguments arguments;
  arguments.test = parse_choice(words[1], tests);
  for (int index = 2; index < count; index += 2) {
    const std::string_view name = names[parse_choice(words[index], names)];
    const std::string_view value = words[index + 1];
    if (name == "--size") arguments.size = parse_size(value, 1, cli::bench::max_size);
    if (name == "--offset") arguments.offset = parse_size(value, 0, cli::bench::max_offset);
    if (name == "--count") arguments.count = parse_count(value, 1, 16'000);
    if (name == "--duration")
      arguments.duration = parse_duration(value, cli::bench::min_duration, cli::bench::max_duration);
    if (name == "--cpus") arguments.cpus = parse_cpus(value);
    if (name == "--transport") arguments.transport = *parse_transport(transports[parse_choice(value, transports)]);
    if (name == "--listen") arguments.listen = parse_address(value, 0);
    if (name == "--connect") arguments.connect = parse_address(value, 0);
  }
  return arguments;
}

}  // namespace yonder::bench
