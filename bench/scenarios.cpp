// Measurements that are not one operation in a loop. Each prints one JSON object.
#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>

#include "cli/bench/meter.hpp"
#include "cli/json.hpp"
#include "cli/status.hpp"
#include "scenario_server.hpp"
#include "yonder/yonder.hpp"

namespace yonder::bench {
namespace {

using namespace std::chrono_literals;
using cli::JsonFields;
using cli::bench::Figures;
using cli::bench::Meter;
using Clock = std::chrono::steady_clock;

double microseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

double cpu_microseconds(pid_t process) {
  clockid_t clock{};
  timespec used{};
  if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &used) != 0) {
    throw std::runtime_error("cannot read a process's CPU time");
  }
  return static_cast<double>(used.tv_sec) * 1e6 + static_cast<double>(used.tv_nsec) / 1e3;
}

double resident_kib(pid_t process) {
  std::ifstream status(fmt::format("/proc/{}/statm", process));
  double mapped = 0;
  double resident = 0;
  if (!(status >> mapped >> resident)) throw std::runtime_error("cannot read a process's memory use");
  return resident * static_cast<double>(getpagesize()) / 1024;
}

class Scenarios {
 public:
  /// The twin is a second server, for a connection that has both of its contexts to itself.
  Scenarios(const Arguments& arguments, const cli::ServerProcess& server, const cli::ServerProcess& twin)
      : arguments_(arguments), server_(server), twin_(twin), peer_(connect()) {}

  /// What `count` idle connections cost each end, and what they do to an active one.
  JsonFields idle() {
    Scenarios alone(arguments_, twin_, twin_);
    const double client_kib = resident_kib(getpid());
    const double server_kib = resident_kib(server_.id());
    std::vector<Connection> others;
    while (others.size() < arguments_.count) {
      others.push_back(connect());
      ask(others.back(), "hello");
    }
    context_.sleep(arguments_.duration / 10).wait();

    const double client_cpu = cpu_microseconds(getpid());
    const double server_cpu = cpu_microseconds(server_.id());
    const auto start = Clock::now();
    context_.sleep(arguments_.duration).wait();
    const double percent = 100 / microseconds_since(start);
    const auto count = static_cast<double>(arguments_.count);
    return {{"client_cpu_percent", (cpu_microseconds(getpid()) - client_cpu) * percent},
            {"server_cpu_percent", (cpu_microseconds(server_.id()) - server_cpu) * percent},
            {"client_kib_each", (resident_kib(getpid()) - client_kib) / count},
            {"server_kib_each", (resident_kib(server_.id()) - server_kib) / count},
            {"active_slowdown", slowdown_against(alone)}};
  }

  /// Round trips of a small message, alone and while another connection of the context streams writes of `size`.
  JsonFields beside_stream() {
    const cli::bench::MeterOptions one_by_one{.duration = arguments_.duration, .shortest_sample = 0ns};
    const Figures alone = echoes(one_by_one);
    Connection bulk = connect();
    const Remote target = Remote::decode(ask(bulk, grant_pool));
    const Buffer source = context_.allocate(arguments_.size);
    bulk.write(source, target).wait();

    const auto start = Clock::now();
    const Figures beside = Meter::measure(one_by_one, [&](Meter& meter) {
      echoing_ = true;
      context_.run(when_all(echo(meter), stream(bulk, source, target)));
    });
    return {{"alone_p99_us", alone.p99_us},
            {"beside_p50_us", beside.p50_us},
            {"beside_p99_us", beside.p99_us},
            {"p99_ratio", beside.p99_us / alone.p99_us},
            {"stream_mb_per_s", static_cast<double>(streamed_) / microseconds_since(start)}};
  }

  /// Reads from a target that sleeps outside the library, and round trips to one that sleeps inside it.
  JsonFields sleeping() {
    const auto [pool_first, pool_later] = read_while_asleep(grant_pool);
    const auto [adopted_first, adopted_later] = read_while_asleep(grant_adopted);
    cli::bench::Histogram wakes;
    for (const auto end = Clock::now() + arguments_.duration; Clock::now() < end;) {
      context_.sleep(2ms).wait();
      const auto start = Clock::now();
      ask(peer_, "wake up");
      wakes.add(static_cast<std::uint64_t>(microseconds_since(start) * 1e3));
    }
    return {{"pool_first_read_us", pool_first},
            {"pool_later_read_us", pool_later},
            {"adopted_first_read_us", adopted_first},
            {"adopted_later_read_us", adopted_later},
            {"waking_round_trip_us", wakes.percentile(0.5) / 1e3}};
  }

  /// One after another, each with its close.
  JsonFields connects() {
    const Figures figures = Meter::measure({arguments_.duration}, [&](Meter& meter) {
      while (meter.step()) connect().close().wait();
    });
    return {{"connects_per_s", figures.ops_per_s()}};
  }

  JsonFields grants() {
    const Buffer buffer = context_.allocate(arguments_.size);
    const Figures figures = Meter::measure({arguments_.duration}, [&](Meter& meter) {
      while (meter.step()) peer_.grant(buffer, Access::read | Access::write).wait().revoke().wait();
    });
    return {{"grant_and_revoke_us", figures.mean_us}};
  }

 private:
  Connection connect() { return context_.connect(server_.address()).wait(); }

  static Message ask(Connection& peer, std::string_view text) {
    peer.send(text).wait();
    return peer.receive().wait();
  }

  Figures echoes(const cli::bench::MeterOptions& options) {
    return Meter::measure(options, [&](Meter& meter) { context_.run(echo(meter)); });
  }

  /// The median of many short turns, since a round trip may change severalfold when the host moves a core.
  double slowdown_against(Scenarios& other) {
    const cli::bench::MeterOptions turn{arguments_.duration / 500, 2};
    std::array<double, 41> ratios{};
    for (double& ratio : ratios) {
      const double theirs = other.echoes(turn).mean_us;
      ratio = echoes(turn).mean_us / theirs;
    }
    std::ranges::sort(ratios);
    return ratios[ratios.size() / 2];
  }

  Task<> echo(Meter& meter) {
    while (meter.step()) {
      co_await peer_.send("8 bytes.");
      co_await peer_.receive();
    }
    echoing_ = false;
  }

  Task<> stream(Connection& bulk, const Buffer& source, const Remote& target) {
    while (echoing_ && peer_.state() == State::connected) {
      co_await bulk.write(source, target);
      streamed_ += source.size();
    }
  }

  std::pair<double, double> read_while_asleep(std::string_view kind) {
    const Remote source = Remote::decode(ask(peer_, kind));
    const Buffer target = context_.allocate(arguments_.size);
    peer_.read(target, source).wait();
    ask(peer_, go_to_sleep);
    const auto start = Clock::now();
    peer_.read(target, source).wait();
    const double first = microseconds_since(start);
    const Figures later = Meter::measure({arguments_.duration}, [&](Meter& meter) {
      while (meter.step()) peer_.read(target, source).wait();
    });
    peer_.receive().wait();
    return {first, later.p50_us};
  }

  const Arguments& arguments_;
  const cli::ServerProcess& server_;
  const cli::ServerProcess& twin_;
  Context context_;
  Connection peer_;
  bool echoing_ = false;
  std::uint64_t streamed_ = 0;
};

constexpr std::array<std::string_view, 5> names{"idle", "beside-stream", "sleeping", "connects", "grants"};
constexpr std::array bodies{&Scenarios::idle, &Scenarios::beside_stream, &Scenarios::sleeping, &Scenarios::connects,
                            &Scenarios::grants};

void raise_descriptor_limit() {
  rlimit limit{};
  cli::checked(getrlimit(RLIMIT_NOFILE, &limit), "cannot read the limit on descriptors");
  limit.rlim_cur = limit.rlim_max;
  cli::checked(setrlimit(RLIMIT_NOFILE, &limit), "cannot raise the limit on descriptors");
}

int run(const Arguments& arguments) {
  raise_descriptor_limit();
  const auto serve = [&](const auto& ready) { serve_scenarios(arguments, ready); };
  const cli::ServerProcess server(arguments.cpus.server, serve);
  const cli::ServerProcess twin(arguments.cpus.server, serve);
  cli::pin_to(arguments.cpus.client);
  Scenarios scenarios(arguments, server, twin);
  cli::print_json((scenarios.*bodies[arguments.test])());
  return cli::exit_done;
}

}  // namespace
}  // namespace yonder::bench

int main(int count, char** words) {
  using namespace yonder;
  return cli::run_program("yonder-scenarios",
                          [&] { return bench::run(bench::parse_arguments(count, words, bench::names)); });
}
