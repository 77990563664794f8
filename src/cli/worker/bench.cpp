#include "cli/worker/bench.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "cli/bench/command.hpp"
#include "cli/bench/meter.hpp"
#include "cli/exposure.hpp"
#include "cli/interrupt.hpp"
#include "cli/json.hpp"
#include "cli/output.hpp"
#include "cli/status.hpp"
#include "cli/units.hpp"
#include "yonder/offload/initiator.hpp"
#include "yonder/when_all.hpp"

namespace yonder::cli::worker {
namespace {

using bench::Meter;

constexpr std::uint64_t most_bytes_in_flight = 256 << 20;

/// The initiator's end, with both ways to the same memory.
class Comparison {
 public:
  Comparison(Context& context, Address server, const BenchOptions& options) : context_(context), options_(options) {
    ConnectionOptions connecting;
    connecting.connect_timeout = std::chrono::ceil<std::chrono::milliseconds>(options.timeout);
    peer_ = finish(context, context.connect(server.to_string(), connecting));
    if (!std::ranges::equal(peer_.private_data(), std::as_bytes(std::span(bench_greeting)))) {
      throw std::runtime_error(server.to_string() + " is not a server of bench append or bench scatter");
    }
    const auto next = [&] { return finish(context, peer_.receive().within(options.timeout)); };
    const Remote remote = Remote::decode(next());
    const offload::Area area = offload::Area::decode(next());
    offload::Ticket ticket = offload::Ticket::decode(next());
    ticket.worker = worker_beside(server, peer_.transport(), Address::parse(ticket.worker).port).to_string();
    queue_ = finish(context, offload::Initiator(context, {connecting}).join(ticket).within(options.timeout));

    pointer_ = remote.slice(0, 8);
    data_ = remote.slice(bench_data_offset, bench_data_size);
    log_ = {area.slice(0, 8), area.slice(bench_data_offset, bench_data_size)};
    source_ = context.allocate(options.pieces * options.size);
    // The gaps keep the pieces from being merged.
    for (std::uint64_t i = 0; i < options.pieces; ++i) {
      ranges_.push_back(
          {source_.slice(i * options.size, options.size), data_.slice(2 * i * options.size, options.size)});
      pieces_.push_back({log_.data.slice(2 * i * options.size, options.size), ranges_.back().local.bytes()});
    }
  }

  void run() {
    const std::uint64_t enough = std::clamp<std::uint64_t>((1 << 20) / source_.size(), 2, 1024);
    const std::uint64_t deep = options_.depth.value_or(enough);
    const bool plain_works = options_.scatter || peer_.capabilities().atomics;
    if (!plain_works) print_note("the plain append is left out: the device has no atomics");
    if (!options_.json) {
      print_line(fmt::format("{:<9}{:<8}{:<10}{:>9}{:>7}{:>7}{:>12}{:>12}{:>12}{:>12}", "test", "method",
                             "transport", "size", "pieces", "depth", "mean us", "p50 us", "p99 us", "ops/s"));
    }
    for (const std::uint64_t depth : {std::uint64_t{1}, deep}) {
      if (plain_works)
        measure("rdma", options_.scatter ? &Comparison::write_pieces : &Comparison::add_and_write, depth);
      measure("worker", options_.scatter ? &Comparison::scatter : &Comparison::append, depth);
      if (deep == 1) break;
    }
    finish(context_, queue_.leave());
    finish(context_, peer_.close());
  }

 private:
  using Lane = Task<> (Comparison::*)(Meter&);

  Task<> add_and_write(Meter& meter) {
    const std::uint64_t capacity = bench_data_size / options_.size * options_.size;
    while (meter.step()) {
      const std::uint64_t offset = co_await peer_.fetch_add(pointer_, options_.size);
      co_await peer_.write(source_, data_.slice(offset % capacity, options_.size));
    }
  }

  Task<> append(Meter& meter) {
    while (meter.step()) {
      // If emptying the log fails, so does the append behind it.
      if (used_ + options_.size > bench_data_size) empty_log().then([](const Result<>&) {});
      const std::uint64_t expected = std::exchange(used_, used_ + options_.size);
      const std::uint64_t offset = co_await queue_.append(log_, source_.bytes());
      if (offset != expected)
        throw std::runtime_error(fmt::format("a record landed at {}, not {}", offset, expected));
    }
  }

  Task<> write_pieces(Meter& meter) {
    while (meter.step()) co_await peer_.write(ranges_);
  }

  Task<> scatter(Meter& meter) {
    while (meter.step()) co_await queue_.scatter(pieces_);
  }

  Operation<> empty_log() {
    constexpr std::array<std::byte, 8> zero{};
    const offload::Piece piece{log_.pointer, zero};
    used_ = 0;
    return queue_.scatter({&piece, 1}, {.fenced = true});
  }

  /// Reads back the pieces, or the log's first record.
  void check_arrival() {
    const Buffer back = context_.allocate(options_.size);
    for (const Range& range : ranges_) {
      finish(context_, peer_.read(back, range.remote));
      if (!std::ranges::equal(back.bytes(), range.local.bytes()))
        throw std::runtime_error("the data did not arrive");
    }
  }

  void measure(std::string_view method, Lane lane, std::uint64_t depth) {
    const std::string_view test = options_.scatter ? "scatter" : "append";
    std::ranges::generate(source_.bytes(),
                          [value = ++round_]() mutable { return static_cast<std::byte>(value++); });
    finish(context_, empty_log());
    const bench::MeterOptions metering{options_.duration, 1, static_cast<std::uint32_t>(depth),
                                       fmt::format("{} by {}", test, method)};
    const bench::Figures figures = Meter::measure(metering, [&](Meter& meter) {
      std::vector<Task<>> lanes;
      for (std::uint64_t i = 0; i < depth; ++i) lanes.push_back((this->*lane)(meter));
      context_.run(when_all(std::move(lanes)));
    });
    check_arrival();

    const std::string_view transport = to_string(peer_.transport());
    if (options_.json) {
      return print_json({{"test", test},
                         {"method", method},
                         {"transport", transport},
                         {"size", options_.size},
                         {"pieces", options_.pieces},
                         {"depth", depth},
                         {"mean_us", figures.mean_us},
                         {"p50_us", figures.p50_us},
                         {"p99_us", figures.p99_us},
                         {"ops_per_s", figures.ops_per_s()},
                         {"operations", figures.operations}});
    }
    print_line(fmt::format("{:<9}{:<8}{:<10}{:>9}{:>7}{:>7} {:>11.3f} {:>11.3f} {:>11.3f} {:>11.0f}", test, method,
                           transport, format_size(options_.size), options_.pieces, depth, figures.mean_us,
                           figures.p50_us, figures.p99_us, figures.ops_per_s()));
  }

  Context& context_;
  const BenchOptions& options_;
  Connection peer_;
  offload::Queue queue_;
  Remote pointer_;
  Remote data_;
  offload::Log log_;
  Buffer source_;
  std::vector<Range> ranges_;
  std::vector<offload::Piece> pieces_;
  std::uint64_t used_ = 0;
  unsigned round_ = 0;
};

void run_client(const Address& server, const BenchOptions& options) {
  Context context(command_domain());
  const StopOnInterrupt stop(context);
  Comparison(context, server, options).run();
}

void check_sizes(const BenchOptions& options) {
  const std::uint64_t bytes = options.size * options.pieces;
  if (bytes > offload::max_payload) {
    throw UsageError(fmt::format("--pieces times --size is above {}", format_size(offload::max_payload)));
  }
  if (bytes * options.depth.value_or(1) > most_bytes_in_flight) {
    throw UsageError(
        fmt::format("--depth: that would keep more than {} in flight", format_size(most_bytes_in_flight)));
  }
}

}  // namespace

int run_bench(const BenchOptions& options) {
  check_sizes(options);
  if (options.listen && options.address) throw UsageError("give either --listen or a server's address, not both");
  const Cpus cpus = options.cpus ? *options.cpus : default_cpus();
  if (options.listen) {
    pin_to(cpus.server);
    serve_bench(bench::pinned(*options.listen, options.transport), cpus.server, announce_listening);
  } else if (options.address) {
    if (options.cpus) pin_to(cpus.client);
    run_client(bench::pinned(*options.address, options.transport), options);
  } else {
    const ServerProcess server(cpus.server, [&](const ServerProcess::Ready& ready) {
      serve_bench(bench::local_address(options.transport), cpus.server, ready);
    });
    pin_to(cpus.client);
    run_client(Address::parse(server.address()), options);
  }
  return exit_done;
}

}  // namespace yonder::cli::worker
