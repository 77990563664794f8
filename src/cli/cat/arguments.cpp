#include <memory>

#include "cli/cat/command.hpp"
#include "cli/commands.hpp"
#include "cli/exposure.hpp"
#include "cli/status.hpp"

namespace yonder::cli {

void declare_cat(Command& program) {
  using namespace std::chrono_literals;
  const auto options = std::make_shared<cat::Options>();
  const auto address = address_with(cat::default_port);
  Command command = program.add("cat", "A pipe in both directions between two hosts",
                                "  yonder cat --listen :1235 | tar x              on one host, and on another:\n"
                                "  tar c FOLDER | yonder cat HOST");
  command.value("address", "ADDRESS", options->address, address, "The listener; the port defaults to 1235");
  command.value("--listen", "ADDRESS", options->listen, address, "Wait for one peer");
  command.flag("--plain", options->plain, "Speak the protocol of mooshika's rcat");
  command.value("--block-size", "SIZE", options->block_size, size_in(4, 64 << 20),
                "With --plain: the most bytes in one Send (default: 1MiB)");
  command.value("--timeout", "TIME", options->timeout, time_in(1ms, 24h), "For connecting (default: 10s)");
  command.flag("--crc", options->crc, "iwarp: put a CRC32C on every frame");
  declare_exposure(command);
  command.runs([=] {
    if (options->listen.has_value() == options->address.has_value()) {
      throw UsageError("cat needs either a listener's address or --listen ADDRESS");
    }
    if (options->block_size && !options->plain) throw UsageError("--block-size: it goes only with --plain");
    return cat::run(*options);
  });
}

}  // namespace yonder::cli
