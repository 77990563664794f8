#include "cli/bench/meter.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

#include "cli/interrupt.hpp"

namespace yonder::cli::bench {

using namespace std::chrono_literals;

Figures Meter::measure(const MeterOptions& options, const std::function<void(Meter&)>& loop) {
  Meter warm_up(std::min<std::chrono::nanoseconds>(options.duration / 5, 200ms), options.steps_in_flight);
  warm_up.shortest_sample_ = options.shortest_sample;
  loop(warm_up);

  Meter meter(options.duration, warm_up.group_);
  if (isatty(STDERR_FILENO) != 0) meter.label_ = options.label;
  loop(meter);
  const std::chrono::duration<double, std::micro> elapsed = Clock::now() - meter.start_;

  Figures figures{meter.steps_ * options.operations_per_step, meter.group_ * options.operations_per_step};
  figures.mean_us = elapsed.count() / static_cast<double>(figures.operations);
  figures.p50_us = meter.samples_.percentile(0.5) / 1e3 / static_cast<double>(figures.per_sample);
  figures.p99_us = meter.samples_.percentile(0.99) / 1e3 / static_cast<double>(figures.per_sample);
  return figures;
}

Meter::~Meter() {
  if (!label_.empty()) std::fputs("\r\x1b[K", stderr);
}

bool Meter::next_group() {
  if (over_) return false;
  throw_if_interrupted();
  const auto now = Clock::now();
  if (steps_ == 0) {
    start_ = now;
  } else {
    const std::chrono::nanoseconds sample = now - group_start_;
    samples_.add(static_cast<std::uint64_t>(sample.count()));
    if (sample < shortest_sample_) group_ *= 2;
    over_ = now - start_ >= duration_;
    if (over_) return false;
  }
  group_start_ = now;
  if (!label_.empty() && now >= next_progress_) show_progress(now);
  steps_ += group_;
  left_ = group_;
  return true;
}

void Meter::show_progress(Clock::time_point now) {
  std::fputs(fmt::format("\r{}: {}%", label_, 100 * (now - start_) / duration_).c_str(), stderr);
  next_progress_ = now + 250ms;
  group_start_ = Clock::now();
}

}  // namespace yonder::cli::bench
