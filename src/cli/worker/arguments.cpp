#include <memory>

#include "cli/commands.hpp"
#include "cli/exposure.hpp"
#include "cli/output.hpp"
#include "cli/status.hpp"
#include "cli/worker/bench.hpp"
#include "cli/worker/command.hpp"
#include "yonder/offload/values.hpp"

namespace yonder::cli {
namespace {

void declare_comparison(Command command, bool scatter) {
  using namespace std::chrono_literals;
  const auto options = std::make_shared<worker::BenchOptions>();
  const auto address = address_with(worker::bench_port);
  command.value("address", "ADDRESS", options->address, address, "The server (default: start one here)");
  command.value("--listen", "ADDRESS", options->listen, address, "Be the target, with a worker, for either test");
  command.value("--transport", "NAME", options->transport, transport_named, "The initiator's: shm, iwarp or verbs");
  command.value("--size", "SIZE", options->size, size_in(1, offload::max_payload),
                scatter ? "Of each piece (default: 64)" : "Of each record (default: 64)");
  if (scatter) {
    options->scatter = true;
    options->pieces = 64;
    command.value("--pieces", "COUNT", options->pieces, count_in(1, offload::max_pieces), "(default: 64)");
  }
  command.value("--depth", "COUNT", options->depth, count_in(1, 4096),
                "Operations in flight in the pipelined runs (default: 1 MiB's worth, up to 1024)");
  command.value("--duration", "TIME", options->duration, time_in(1ms, 1h), "For each result (default: 500ms)");
  command.value("--cpus", "A[,B]", options->cpus, parse_cpus,
                "The initiator's core, and the target's and worker's");
  command.value("--timeout", "TIME", options->timeout, time_in(1ms, 24h), "For connecting (default: 10s)");
  command.flag("--json", options->json, "One object for each result, each on a line");
  declare_exposure(command);
  command.runs([=] { return worker::run_bench(*options); });
}

}  // namespace

void declare_worker(Command& program) {
  const auto options = std::make_shared<worker::Options>();
  const auto address = address_with(worker::default_port);
  Command command = program.add("worker", "Run appends, scatters and plugins' operations next to the memory",
                                "  yonder worker --listen :7477\n"
                                "  yonder worker --listen :7477 --advertise node1 --plugin ./table.so");
  command.value("--listen", "ADDRESS", options->listen, address,
                "For targets and initiators; the port defaults to 7477");
  command.values("--plugin", "FILE", options->plugins, as_typed, "A shared object to load; may be repeated");
  command.value("--advertise", "ADDRESS", options->advertise, address,
                "Where initiators are sent (default: where their target came)");
  command.value("--max-connections", "COUNT", options->limits.max_connections, count_in(1, 1 << 20),
                "Targets and initiators together (default: 1024)");
  command.value("--max-held", "SIZE", options->limits.max_held_bytes, size_in(1, std::uint64_t{1} << 40),
                "Requests and answers that one connection may have waiting (default: 8M)");
  declare_exposure(command);
  command.runs([=] {
    if (!options->listen) throw UsageError("worker needs --listen ADDRESS");
    worker::serve(*options, announce_listening);
    return exit_done;
  });
}

void declare_bench_offload(Command& bench) {
  declare_comparison(bench.add("append", "Append to a log through a worker, and by a fetch-add and a write",
                               "  yonder bench append --transport iwarp\n"
                               "  yonder bench append --listen :7478             on one host, and on another:\n"
                               "  yonder bench append HOST"),
                     false);
  declare_comparison(bench.add("scatter", "Scatter pieces through a worker, and by a batch of writes",
                               "  yonder bench scatter --transport iwarp --pieces 64 --size 64"),
                     true);
}

}  // namespace yonder::cli
