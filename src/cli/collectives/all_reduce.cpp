// yonder bench all-reduce
#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "base/clock.hpp"
#include "cli/cluster/launch.hpp"
#include "cli/commands.hpp"
#include "cli/interrupt.hpp"
#include "cli/json.hpp"
#include "cli/key_file.hpp"
#include "cli/output.hpp"
#include "cli/status.hpp"
#include "yonder/group.hpp"

namespace yonder::cli::collectives {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

struct Options : cluster::RankOptions {
  std::optional<Transport> transport;
  std::vector<std::uint64_t> sizes{8, 1 << 10, 64 << 10, 1 << 20, 32 << 20};
  std::chrono::nanoseconds duration = 500ms;
  std::chrono::nanoseconds timeout = 30s;
  bool json = false;
};

/// Passes the one value of a join from rank 0 to the ranks that it has started.
class LocalStore final : public Store {
 public:
  explicit LocalStore(cluster::LocalRanks& others) noexcept : others_(&others) {}
  explicit LocalStore(std::string_view value) : value_(value) {}

  void set(std::string_view /*key*/, std::string_view value) override { others_->release(value); }
  std::optional<std::string> get(std::string_view /*key*/) override { return value_; }

 private:
  cluster::LocalRanks* others_ = nullptr;
  std::string value_;
};

/// The numbers are small and whole, so their sum is exact in any order.
Task<> check_sum(Group& group, std::span<float> data) {
  const auto ranks = static_cast<std::size_t>(group.size());
  for (std::size_t i = 0; i < data.size(); ++i)
    data[i] = static_cast<float>(i % 251) + static_cast<float>(group.rank());
  co_await group.all_reduce(data);
  for (std::size_t i = 0; i < data.size(); ++i) {
    const std::size_t sum = i % 251 * ranks + ranks * (ranks - 1) / 2;
    if (data[i] != static_cast<float>(sum))
      throw std::runtime_error(fmt::format("rank {} got {} for element {}, not {}", group.rank(), data[i], i, sum));
  }
  std::ranges::fill(data, 0.0F);
}

/// The slowest rank's time, which all ranks get.
Task<double> time_calls(Group& group, std::span<float> data, std::uint64_t calls) {
  co_await group.barrier();
  const Clock::time_point start = Clock::now();
  for (std::uint64_t call = 0; call < calls; ++call) co_await group.all_reduce(data);
  double seconds = Seconds(Clock::now() - start).count();
  co_await group.all_reduce(std::span(&seconds, 1), Reduction::maximum);
  co_return seconds;
}

/// The median of several runs, in seconds for a call.
Task<double> measure(Group& group, std::span<float> data, Seconds duration) {
  std::array<double, 5> runs{};
  const double share = duration.count() / (runs.size() + 1);
  std::uint64_t calls = 1;
  double seconds = co_await time_calls(group, data, calls);
  while (seconds < share / 4) seconds = co_await time_calls(group, data, calls *= 2);
  calls = std::max<std::uint64_t>(static_cast<std::uint64_t>(static_cast<double>(calls) * share / seconds), 1);
  for (double& run : runs) run = co_await time_calls(group, data, calls);
  std::ranges::sort(runs);
  co_return runs[runs.size() / 2] / static_cast<double>(calls);
}

Task<std::string> transports_in(Group& group) {
  const GroupStatistics own = group.statistics();
  std::array<std::uint32_t, 3> peers{own.shm_peers, own.verbs_peers, own.iwarp_peers};
  co_await group.all_reduce(peers);
  std::string names;
  for (std::size_t i = 0; i < peers.size(); ++i) {
    if (peers[i] > 0) names.append(names.empty() ? "" : "+").append(to_string(static_cast<Transport>(i)));
  }
  co_return names;
}

void print_result(const Options& options, int ranks, const std::string& transports, std::uint64_t size,
                  double seconds) {
  const double rate = static_cast<double>(size) / seconds / 1e6;
  // What each rank sends, and receives, in the best algorithm.
  const double bus_rate = rate * 2 * (ranks - 1) / ranks;
  if (options.json) {
    return print_json({{"test", "all-reduce"},
                       {"ranks", static_cast<std::uint64_t>(ranks)},
                       {"transport", transports},
                       {"size", size},
                       {"time_us", seconds * 1e6},
                       {"mb_per_s", rate},
                       {"bus_mb_per_s", bus_rate}});
  }
  print_line(fmt::format("{:>10} {:>12.2f} {:>10.1f} {:>10.1f}", format_size(size), seconds * 1e6, rate, bus_rate));
}

Task<> run_tests(Context& context, const Options& options, GroupOptions group_options) {
  Group group = co_await Group::join(context, group_options);
  // The ranks go by rank 0's options.
  std::vector<std::uint64_t> sizes = options.sizes;
  co_await group.broadcast(sizes, 0);
  auto duration = Seconds(options.duration).count();
  co_await group.broadcast(std::span(&duration, 1), 0);
  const std::string transports = co_await transports_in(group);
  if (group.rank() == 0 && !options.json) {
    print_line(fmt::format("all-reduce: sums of float32 among {} ranks on {}", group.size(), transports));
    print_line(fmt::format("{:>10} {:>12} {:>10} {:>10}", "size", "us", "MB/s", "bus MB/s"));
  }
  for (const std::uint64_t size : sizes) {
    std::vector<float> data(size / sizeof(float));
    co_await check_sum(group, data);
    const double seconds = co_await measure(group, data, Seconds(duration));
    if (group.rank() == 0) print_result(options, group.size(), transports, size, seconds);
  }
  co_await group.close();
}

int be_rank(const Options& options, meeting::Place place, Store* store) {
  const std::string meet = options.meet ? options.meet->to_string() : "";
  if (place.rank == 0 && store == nullptr) {
    if (const std::optional<Address> address = options.meet ? options.meet : meeting::address_from_launcher())
      warn_if_open(meeting::listening_address(*address).to_string());
  }
  Context context;
  const StopOnInterrupt stop(context);
  context.run(run_tests(context, options,
                        {.rank = static_cast<int>(place.rank),
                         .size = static_cast<int>(place.ranks),
                         .meet = meet,
                         .store = store,
                         .interface = store != nullptr ? "127.0.0.1" : "",
                         .transport = options.transport,
                         .timeout = std::chrono::ceil<std::chrono::milliseconds>(options.timeout)}));
  return exit_done;
}

int run(const Options& options) {
  for (const std::uint64_t size : options.sizes) {
    if (size % sizeof(float) != 0) throw UsageError(fmt::format("--size: {} bytes are no whole float32s", size));
  }
  const bool launched = !options.nodes && cluster::place_from_launcher().value_or(meeting::Place{0, 1}).ranks > 1;
  if (launched || options.rank || options.meet)
    return be_rank(options, options.given_place(meeting::max_ranks), nullptr);
  const meeting::Rank nodes = options.nodes.value_or(2);
  cluster::LocalRanks others(nodes, [&](meeting::Rank rank, std::string_view value) {
    LocalStore store(value);
    return be_rank(options, {rank, nodes}, &store);
  });
  LocalStore store(others);
  be_rank(options, {0, nodes}, &store);
  others.join();
  return exit_done;
}

}  // namespace
}  // namespace yonder::cli::collectives

namespace yonder::cli {

void declare_bench_all_reduce(Command& bench) {
  using namespace std::chrono_literals;
  const auto options = std::make_shared<collectives::Options>();
  const auto sizes = [](Text text) { return parse_sizes(text, sizeof(float), std::uint64_t{16} << 30); };
  Command command = bench.add("all-reduce", "Measure a group's all-reduce",
                              "  yonder bench all-reduce --nodes 4              on this host\n"
                              "  srun yonder bench all-reduce --size 1M..64M --json\n"
                              "  mpirun --host a,b,c yonder bench all-reduce --meet a:7475\n"
                              "  torchrun --nproc-per-node 4 --no-python yonder bench all-reduce");
  options->declare(command,
                   "How many ranks; without --meet, they are started on this host (default: the launcher's, or 2)");
  command.value("--transport", "NAME", options->transport, transport_named,
                "shm, iwarp or verbs (default: the best for each pair of ranks)");
  command.value("--size", "SIZES", options->sizes, sizes,
                "Like 64K, a list like 8,4K or a doubling sweep like 4..1M (default: 8,1K,64K,1M,32M)");
  command.value("--duration", "TIME", options->duration, time_in(1ms, 1h), "For each size (default: 500ms)");
  command.value("--timeout", "TIME", options->timeout, time_in(1ms, 24h),
                "For ranks to come, and for one that holds up the others (default: 30s)");
  command.flag("--json", options->json, "One object for each size, each on a line");
  command.runs([=] { return collectives::run(*options); });
}

}  // namespace yonder::cli
