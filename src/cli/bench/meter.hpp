#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "base/histogram.hpp"

namespace yonder::cli::bench {

/// Exact to within 0.2%.
using Histogram = yonder::Histogram<8>;

/// Times are for one operation.
struct Figures {
  std::uint64_t operations = 0;
  std::uint64_t per_sample = 0;  ///< The operations that each sample behind the percentiles averages.
  double mean_us = 0;
  double p50_us = 0;
  double p99_us = 0;

  [[nodiscard]] double ops_per_s() const { return 1e6 / mean_us; }
  [[nodiscard]] double mb_per_s(std::uint64_t size) const { return static_cast<double>(size) / mean_us; }
};

struct MeterOptions {
  std::chrono::nanoseconds duration{};
  std::uint32_t operations_per_step = 1;
  /// Steps that may end in one burst, and so belong in one sample.
  std::uint32_t steps_in_flight = 1;
  /// If not empty, it heads a progress line on a terminal.
  std::string label{};
  /// 0 times every step by itself, clock included.
  std::chrono::nanoseconds shortest_sample = std::chrono::microseconds(5);
};

/// Paces and times a loop: `while (meter.step()) operate();`. It reads the clock once for a group of steps that
/// lasts 5 us or more, so that the reading costs under 1% even of the shortest operations.
class Meter {
 public:
  /// Calls `loop` twice: to warm up and find the size of a group, and to measure. The time runs from the first step
  /// until `loop` returns. Throws on Ctrl-C.
  static Figures measure(const MeterOptions& options, const std::function<void(Meter&)>& loop);

  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter();

  bool step() {
    if (left_ == 0 && !next_group()) return false;
    --left_;
    return true;
  }

 private:
  using Clock = std::chrono::steady_clock;

  Meter(std::chrono::nanoseconds duration, std::uint64_t group) : duration_(duration), group_(group) {}
  bool next_group();
  void show_progress(Clock::time_point now);

  std::uint64_t left_ = 0;
  std::chrono::nanoseconds duration_;
  std::uint64_t group_;
  std::uint64_t steps_ = 0;
  std::chrono::nanoseconds shortest_sample_{};  ///< The group grows while samples are shorter.
  bool over_ = false;
  Clock::time_point start_;
  Clock::time_point group_start_;
  Histogram samples_;
  std::string label_;
  Clock::time_point next_progress_;
};

}  // namespace yonder::cli::bench
