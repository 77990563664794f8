#include <memory>

#include "cli/commands.hpp"
#include "cli/exposure.hpp"
#include "cli/ping/command.hpp"
#include "cli/status.hpp"

namespace yonder::cli {

void declare_ping(Command& program) {
  using namespace std::chrono_literals;
  const auto options = std::make_shared<ping::Options>();
  const auto address = address_with(ping::default_port);
  Command command = program.add("ping", "Check a link, with yonder or rdma-core's rping at the other end",
                                "  yonder ping --listen :7174                     on one host, and on another:\n"
                                "  yonder ping HOST --count 10");
  command.value("address", "ADDRESS", options->address, address, "The server; the port defaults to 7174");
  command.value("--listen", "ADDRESS", options->listen, address, "Be the server");
  command.value("-c,--count", "COUNT", options->count, count_in(1, UINT64_MAX), "Rounds (default: until Ctrl-C)");
  command.value("-s,--size", "SIZE", options->size, size_in(1, ping::max_size),
                "The bytes of the text (default: 64)");
  command.value("-i,--interval", "TIME", options->interval, time_in(0s, ping::max_interval),
                "The pause between rounds (default: 1s, or none with --count)");
  command.value("--timeout", "TIME", options->timeout, time_in(1ms, 24h),
                "For connecting, and for each answer (default: 10s)");
  command.flag("--crc", options->crc, "iwarp: put a CRC32C on every frame");
  command.flag("--verbose", options->verbose, "Print each round's text");
  command.flag("--json", options->json, "Print only the summary, as one object");
  declare_exposure(command);
  command.runs([=] {
    if (options->listen.has_value() == options->address.has_value()) {
      throw UsageError("ping needs either a server's address or --listen ADDRESS");
    }
    return options->listen ? ping::run_server(*options) : ping::run_client(*options);
  });
}

}  // namespace yonder::cli
