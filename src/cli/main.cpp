// Every command's arguments are declared here, and nowhere else: CLI11 is slow to compile.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <functional>
#include <memory>

#include "cli/bench/command.hpp"
#include "cli/info.hpp"
#include "cli/ping/command.hpp"
#include "cli/status.hpp"
#include "cli/units.hpp"

namespace yonder::cli {
namespace {

using namespace std::chrono_literals;
using Text = const std::string&;

/// A subcommand. Its values go through the parsers of units.hpp, so that every command reads them alike.
class Command {
 public:
  Command(CLI::App& program, Text name, Text summary, Text examples)
      : app_(*program.add_subcommand(name, summary)) {
    app_.footer("Examples:\n" + examples);
  }

  void flag(Text name, bool& value, Text help) { app_.add_flag(name, value, help); }

  template <class Field, class Parse>
  void value(Text name, Text kind, Field& field, Parse parse, Text help) {
    const auto store = [name, &field, parse](Text text) {
      try {
        field = parse(text);
      } catch (const UsageError& error) {
        throw UsageError(fmt::format("{}: {}", name, error.what()));
      }
    };
    app_.add_option_function<std::string>(name, store, help)->type_name(kind);
  }

  /// `body` becomes the program's action if this command is the one chosen.
  void runs(std::function<int()>& action, std::function<int()> body) {
    app_.callback([&action, body = std::move(body)] { action = body; });
  }

 private:
  CLI::App& app_;
};

auto address_with(std::uint16_t default_port) {
  return [=](Text text) { return parse_address(text, default_port); };
}
auto count_in(std::uint64_t least, std::uint64_t most) {
  return [=](Text text) { return parse_count(text, least, most); };
}
auto size_in(std::uint64_t least, std::uint64_t most) {
  return [=](Text text) { return parse_size(text, least, most); };
}
auto time_in(std::chrono::nanoseconds least, std::chrono::nanoseconds most) {
  return [=](Text text) { return parse_duration(text, least, most); };
}
template <class Enum>
auto one_of(std::span<const std::string_view> names) {
  return [=](Text text) { return static_cast<Enum>(parse_choice(text, names)); };
}
Transport transport_named(Text text) {
  if (const auto transport = parse_transport(text)) return *transport;
  throw UsageError(fmt::format("'{}' is not one of shm, iwarp, verbs", text));
}

void declare_info(CLI::App& program, std::function<int()>& action) {
  const auto options = std::make_shared<InfoOptions>();
  Command command(program, "info", "Show the transports, devices and limits here, and what to fix",
                  "  yonder info\n"
                  "  yonder info HOST:7471                          which transport reaches that server, and why");
  command.value("address", "ADDRESS", options->address, address_with(bench::default_port), "A server to try");
  command.flag("--json", options->json, "Print one object");
  command.runs(action, [=] { return run_info(*options); });
}

void declare_bench(CLI::App& program, std::function<int()>& action) {
  const auto options = std::make_shared<bench::Options>();
  const auto address = address_with(bench::default_port);
  // The test may be left out before an address, and no test's name looks like one.
  const auto test = [=](Text text) -> std::optional<bench::Test> {
    if (text.find_first_of(":.") == std::string::npos) return one_of<bench::Test>(bench::test_names)(text);
    options->address = address(text);
    return {};
  };
  const auto server = [=](Text text) {
    if (options->address) throw UsageError(fmt::format("'{}' follows an address; the test comes first", text));
    return address(text);
  };
  const auto sizes = [](Text text) { return parse_sizes(text, 1, bench::max_size); };

  Command command(program, "bench", "Measure latency, bandwidth and message rate",
                  "  yonder bench                                   a short table of everything\n"
                  "  yonder bench write-bw --transport iwarp --size 1..1M --json\n"
                  "  yonder bench --listen :7471                    on one host, and on another:\n"
                  "  yonder bench send-lat HOST:7471");
  command.value("test", "NAME", options->test, test,
                "send-lat, write-lat, read-lat, atomic-lat, send-bw, write-bw or read-bw (default: all)");
  command.value("address", "ADDRESS", options->address, server, "The server (default: start one here)");
  command.value("--listen", "ADDRESS", options->listen, address, "Be the server; its clients choose the tests");
  command.value("--transport", "NAME", options->transport, transport_named, "shm, iwarp or verbs");
  command.value("--size", "SIZES", options->sizes, sizes,
                "Like 64K, a list like 8,4K or a doubling sweep like 1..1M");
  command.value("--duration", "TIME", options->duration, time_in(bench::min_duration, bench::max_duration),
                "For each result (default: 1s for one, 200ms for several)");
  command.value("--depth", "COUNT", options->depth, count_in(1, bench::max_depth),
                "Operations in flight in a bandwidth test (default: 256, fewer above 64K)");
  command.value("--api", "NAME", options->api, one_of<bench::Api>(bench::api_names),
                "connections (default) or queues");
  command.value("--memory", "NAME", options->memory, one_of<bench::Memory>(bench::memory_names),
                "pool (default) or adopted");
  command.value("--offset", "SIZE", options->offset, size_in(0, bench::max_offset),
                "Start each buffer this far into a page");
  command.value("--cpus", "A[,B]", options->cpus, parse_cpus,
                "The client's and the server's core, or one for both");
  command.value("--timeout", "TIME", options->timeout, time_in(1ms, 24h), "For connecting (default: 10s)");
  command.value("--max-memory", "SIZE", options->max_memory, size_in(4 << 20, std::uint64_t{1} << 40),
                "What a test may make the server allocate (default: 1G)");
  command.flag("--verify", options->verify, "Check every byte; the figures include the checking");
  command.flag("--crc", options->crc, "iwarp: put a CRC32C on every frame");
  command.flag("--unconfirmed", options->unconfirmed, "Let a write end once its buffer is free");
  command.flag("--json", options->json, "One object for each result, each on a line");
  command.runs(action, [=] { return bench::run(*options); });
}

void declare_ping(CLI::App& program, std::function<int()>& action) {
  const auto options = std::make_shared<ping::Options>();
  const auto address = address_with(ping::default_port);
  Command command(program, "ping", "Check a link, with yonder or rdma-core's rping at the other end",
                  "  yonder ping --listen :7174                     on one host, and on another:\n"
                  "  yonder ping HOST --count 10");
  command.value("address", "ADDRESS", options->address, address, "The server; the port defaults to 7174");
  command.value("--listen", "ADDRESS", options->listen, address, "Be the server");
  command.value("--count", "COUNT", options->count, count_in(1, UINT64_MAX), "Rounds (default: until Ctrl-C)");
  command.value("--size", "SIZE", options->size, size_in(1, ping::max_size), "The bytes of the text (default: 64)");
  command.value("--interval", "TIME", options->interval, time_in(0s, ping::max_interval),
                "The pause between rounds (default: 1s, or none with --count)");
  command.value("--timeout", "TIME", options->timeout, time_in(1ms, 24h),
                "For connecting, and for each answer (default: 10s)");
  command.flag("--crc", options->crc, "iwarp: put a CRC32C on every frame");
  command.flag("--verbose", options->verbose, "Print each round's text");
  command.flag("--json", options->json, "Print only the summary, as one object");
  command.runs(action, [=] {
    if (options->listen.has_value() == options->address.has_value()) {
      throw UsageError("ping needs either a server's address or --listen ADDRESS");
    }
    return options->listen ? ping::run_server(*options) : ping::run_client(*options);
  });
}

int run(int count, char** arguments) {
  CLI::App program("RDMA on a NIC, over shared memory and over TCP.", "yonder");
  program.set_version_flag("--version", "yonder " YONDER_VERSION);
  program.require_subcommand(0, 1);
  program.footer("'yonder COMMAND --help' shows a command's options and examples.");
  std::function<int()> action = [&] {
    std::fputs(program.help().c_str(), stderr);
    return exit_usage;
  };
  declare_info(program, action);
  declare_bench(program, action);
  declare_ping(program, action);

  try {
    program.parse(count, arguments);
  } catch (const CLI::Success& request) {
    return program.exit(request);
  } catch (const CLI::ParseError& error) {
    throw UsageError(fmt::format("{}; see --help", error.what()));
  }
  return action();
}

}  // namespace
}  // namespace yonder::cli

int main(int count, char** arguments) {
  return yonder::cli::run_program("yonder", [&] { return yonder::cli::run(count, arguments); });
}
