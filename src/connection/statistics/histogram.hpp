#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "connection/statistics/count.hpp"
#include "yonder/statistics.hpp"

namespace yonder::detail {

/// Weighted samples of latency, in eight buckets to each doubling. One thread writes it, and any reads.
class LatencyHistogram {
 public:
  /// `weight` is the number of operations that the sample stands for.
  void record(std::chrono::nanoseconds time, std::uint32_t weight) noexcept {
    const auto value = static_cast<std::uint64_t>(std::max<std::int64_t>(time.count(), 0));
    const std::uint64_t capped = std::min(value, longest);
    const int shift = std::max(static_cast<int>(std::bit_width(capped)), 4) - 4;
    weights_[static_cast<std::size_t>(shift) * 8 + (capped >> shift)] += weight;
    add_to_sum(static_cast<double>(value) * weight);
    max_.set(std::max<std::uint64_t>(max_, value));
    ++samples_;
  }

  void merge(const LatencyHistogram& other) noexcept {
    if (other.samples_ == 0) return;
    for (std::size_t i = 0; i < weights_.size(); ++i) weights_[i] += other.weights_[i];
    add_to_sum(other.sum_.load(std::memory_order_relaxed));
    max_.set(std::max<std::uint64_t>(max_, other.max_));
    samples_ += other.samples_;
  }

  /// Not while it is written: merge it into another first.
  [[nodiscard]] Latency summary() const noexcept {
    if (samples_ == 0) return {};
    double total = 0;
    for (const Count& weight : weights_) total += static_cast<double>(weight);
    if (total == 0) return {};
    const auto capped = [&](std::uint64_t value) {
      return std::chrono::nanoseconds(std::min<std::uint64_t>(value, max_));
    };
    std::size_t bucket = 0;
    auto covered = static_cast<double>(weights_[0]);
    const auto percentile = [&](double share) {
      while (covered < share * total) covered += static_cast<double>(weights_[++bucket]);
      const std::size_t shift = std::max<std::size_t>(bucket / 8, 1) - 1;
      return capped(((bucket - shift * 8) << shift) + (std::uint64_t{1} << shift) / 2);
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
  static constexpr std::uint64_t longest = (std::uint64_t{1} << 40) - 1;  // 18 minutes

  void add_to_sum(double amount) noexcept {
    sum_.store(sum_.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  }

  Count samples_;
  Count max_;
  std::atomic<double> sum_ = 0;  ///< Relaxed, as a Count is.
  std::array<Count, 38 * 8> weights_;
};

}  // namespace yonder::detail
