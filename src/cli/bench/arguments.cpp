#include <fmt/core.h>

#include <memory>

#include "cli/bench/command.hpp"
#include "cli/commands.hpp"
#include "cli/exposure.hpp"
#include "cli/status.hpp"

namespace yonder::cli {

void declare_bench(Command& program) {
  using namespace std::chrono_literals;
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

  Command command = program.add("bench", "Measure latency, bandwidth and message rate",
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
                "pool (default), adopted, or file for an adopted memfd");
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
  declare_exposure(command);
  declare_bench_all_reduce(command);
  declare_bench_cluster(command);
  declare_bench_offload(command);
  command.runs([=] { return bench::run(*options); });
}

}  // namespace yonder::cli
