#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>

#include "base/count.hpp"
#include "base/histogram.hpp"
#include "yonder/statistics.hpp"

namespace yonder::detail {

/// Weighted samples of latency, in eight buckets to each doubling. One thread writes it, and any reads.
class LatencyHistogram {
 public:
  /// `weight` is the number of operations that the sample stands for.
  void record(std::chrono::nanoseconds time, std::uint32_t weight) noexcept {
    const auto value = static_cast<std::uint64_t>(std::max<std::int64_t>(time.count(), 0));
    weights_.add(value, weight);
    add_to_sum(static_cast<double>(value) * weight);
    max_.set(std::max<std::uint64_t>(max_, value));
    ++samples_;
  }

  void merge(const LatencyHistogram& other) noexcept {
    if (other.samples_ == 0) return;
    weights_.merge(other.weights_);
    add_to_sum(other.sum_.load(std::memory_order_relaxed));
    max_.set(std::max<std::uint64_t>(max_, other.max_));
    samples_ += other.samples_;
  }

  /// Not while it is written: merge it into another first.
  [[nodiscard]] Latency summary() const noexcept {
    if (samples_ == 0) return {};
    const double total = weights_.total();
    if (total == 0) return {};
    const auto capped = [&](std::uint64_t value) {
      return std::chrono::nanoseconds(std::min<std::uint64_t>(value, max_));
    };
    const auto percentile = [&](double share) {
      return capped(static_cast<std::uint64_t>(weights_.percentile(share)));
    };
    return {.samples = samples_,
            .mean = capped(static_cast<std::uint64_t>(sum_.load(std::memory_order_relaxed) / total)),
            .p50 = percentile(0.5),
            .p90 = percentile(0.9),
            .p99 = percentile(0.99),
            .p999 = percentile(0.999),
            .max = capped(max_)};
  }

 private:
  void add_to_sum(double amount) noexcept {
    sum_.store(sum_.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  }

  Count samples_;
  Count max_;
  std::atomic<double> sum_ = 0;      ///< Relaxed, as a Count is.
  Histogram<3, 40, Count> weights_;  ///< Up to 18 minutes.
};

}  // namespace yonder::detail
