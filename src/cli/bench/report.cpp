#include "cli/bench/report.hpp"

#include <fmt/core.h>

#include <utility>

#include "cli/json.hpp"
#include "cli/output.hpp"
#include "cli/units.hpp"

namespace yonder::cli::bench {

void Report::add(const Plan& plan, Transport transport, const Figures& figures) {
  if (json_) {
    print_json({{"test", plan.name()},
                {"transport", to_string(transport)},
                {"size", std::uint64_t{plan.size}},
                {"mean_us", figures.mean_us},
                {"p50_us", figures.p50_us},
                {"p99_us", figures.p99_us},
                {"mb_per_s", figures.mb_per_s(plan.size)},
                {"ops_per_s", figures.ops_per_s()},
                {"operations", figures.operations},
                {"ops_per_sample", figures.per_sample},
                {"api", api_names[static_cast<std::size_t>(plan.api)]},
                {"memory", memory_names[static_cast<std::size_t>(plan.memory)]},
                {"depth", std::uint64_t{plan.in_flight()}},
                {"verified", plan.verify}});
    return;
  }
  if (!std::exchange(headed_, true)) {
    print_line(fmt::format("{:<11}{:<10}{:>9}{:>12}{:>12}{:>12}{:>11}{:>12}", "test", "transport", "size",
                           "mean us", "p50 us", "p99 us", "MB/s", "ops/s"));
  }
  print_line(fmt::format("{:<11}{:<10}{:>9} {:>11.3f} {:>11.3f} {:>11.3f} {:>10.1f} {:>11.0f}{}", plan.name(),
                         to_string(transport), format_size(plan.size), figures.mean_us, figures.p50_us,
                         figures.p99_us, figures.mb_per_s(plan.size), figures.ops_per_s(),
                         plan.verify ? "  verified" : ""));
}

}  // namespace yonder::cli::bench
