#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <memory>

#include "cli/commands.hpp"
#include "cli/exposure.hpp"
#include "cli/recording/command.hpp"
#include "cli/status.hpp"

namespace yonder::cli {
namespace {

using namespace std::chrono_literals;

Address server_address(Text text) {
  Address address = parse_address(text, 0);
  if (address.port == 0 && address.path.empty()) throw UsageError(fmt::format("'{}' needs a port", text));
  return address;
}

recording::Delay delay_range(Text text) {
  const std::size_t dots = text.find("..");
  const auto least = parse_duration(text.substr(0, dots), 0s, 1h);
  return {least, dots == std::string::npos ? least : parse_duration(text.substr(dots + 2), least, 1h)};
}

void check_tap(const recording::TapOptions& options) {
  if (!options.listen || !options.server) throw UsageError("tap needs --listen ADDRESS and the server's address");
  const recording::WriterOptions& output = options.output;
  if (output.path.empty()) throw UsageError("tap needs --output FILE");
  struct stat status{};
  const bool special = output.path == "-" || (stat(output.path.c_str(), &status) == 0 && !S_ISREG(status.st_mode));
  if (output.rotate && special) throw UsageError("--rotate: only a regular file can be rotated");
  if (output.keep && !output.rotate) throw UsageError("--keep: it goes only with --rotate");
  if (output.path == "-" && isatty(STDOUT_FILENO) == 1) throw UsageError("--output: a pcap is not for a terminal");
}

void declare_tap(Command& program) {
  const auto options = std::make_shared<recording::TapOptions>();
  Command command =
      program.add("tap", "Relay plain-mode Sends and record them as a pcap; it cannot relay one-sided operations",
                  "  yonder tap --listen :5641 HOST:5640 --output 9p.pcap\n"
                  "  yonder tap --listen 5641 5640 --output faulty.pcap --corrupt 1% --seed 7");
  command.value("server", "ADDRESS", options->server, server_address, "Where each client is relayed to");
  command.value("--listen", "ADDRESS", options->listen, address_with(0), "Where clients connect");
  command.value("--output", "FILE", options->output.path, as_typed, "The recording; - is standard output");
  command.value("--snap", "SIZE", options->output.snap, size_in(0, recording::largest_message),
                "Record only this much of each message (default: all)");
  command.value("--rotate", "SIZE", options->output.rotate, size_in(1 << 10, 1ULL << 50),
                "Go on in FILE.1, FILE.2, ... before a file grows beyond this");
  command.value("--keep", "COUNT", options->output.keep, count_in(1, UINT32_MAX),
                "With --rotate: keep only the newest files (default: all)");
  command.value("--corrupt", "CHANCE", options->faults.corrupt, parse_chance, "Of flipping one bit of a message");
  command.value("--delay", "TIME[..TIME]", options->faults.delay, delay_range, "Hold each message this long");
  command.value("--drop", "CHANCE", options->faults.drop, parse_chance, "Of ending the connection at a message");
  command.value("--seed", "NUMBER", options->seed, count_in(0, UINT32_MAX), "For the faults (default: a new one)");
  command.value("--max-size", "SIZE", options->max_size, size_in(1, recording::largest_message),
                "The largest message (default: 1MiB)");
  command.value("--depth", "COUNT", options->depth, count_in(1, 16'384), "Receives for each peer (default: 32)");
  command.value("--timeout", "TIME", options->timeout, time_in(1ms, 24h),
                "For connecting to the server, and for closing (default: 10s)");
  declare_exposure(command);
  command.runs([=] {
    check_tap(*options);
    return recording::run_tap(*options);
  });
}

void declare_replay(Command& program) {
  const auto options = std::make_shared<recording::ReplayOptions>();
  Command command =
      program.add("replay", "Play one side of a recording to a live peer, and find the first difference",
                  "  yonder replay 9p.pcap HOST:5640                be the client\n"
                  "  yonder replay 9p.pcap --listen :5640 --pace    be the server, as slow as it was");
  command.value("file", "FILE", options->path, as_typed, "A recording by yonder tap or mooshika's rmitm");
  command.value("server", "ADDRESS", options->server, server_address, "Play the client, to this server");
  command.value("--listen", "ADDRESS", options->listen, address_with(0), "Play the server, to one client");
  command.value("--connection", "NUMBER", options->connection, count_in(1, UINT32_MAX),
                "Which of the recording's connections (default: its first)");
  command.flag("--pace", options->pace, "Send at the recorded times (default: at full speed)");
  command.flag("--no-compare", options->no_compare, "Take any message in place of the recorded one");
  command.flag("--server-first", options->server_first, "In a recording by rmitm, the server spoke first");
  command.value("--timeout", "TIME", options->timeout, time_in(1ms, 24h),
                "For connecting, and for each message beyond its recorded wait (default: 10s)");
  command.flag("--json", options->json, "Print the result as one object");
  declare_exposure(command);
  command.runs([=] {
    if (options->path.empty() || options->listen.has_value() == options->server.has_value()) {
      throw UsageError("replay needs a recording, and either a server's address or --listen ADDRESS");
    }
    return recording::run_replay(*options);
  });
}

}  // namespace

void declare_tap_and_replay(Command& program) {
  declare_tap(program);
  declare_replay(program);
}

}  // namespace yonder::cli
