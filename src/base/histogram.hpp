#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace yonder {

/// Counts values in fixed memory, with 2^Precision buckets to each doubling. A value of more than `Bits` bits falls
/// in the last bucket.
template <unsigned Precision, unsigned Bits = 64, class Weight = std::uint64_t>
class Histogram {
 public:
  void add(std::uint64_t value, std::uint64_t weight = 1) noexcept {
    value = std::min(value, UINT64_MAX >> (64 - Bits));
    const auto shift = static_cast<std::size_t>(std::bit_width(value >> (Precision + 1)));
    weights_[(shift << Precision) + (value >> shift)] += weight;
  }

  void merge(const Histogram& other) noexcept {
    for (std::size_t i = 0; i < weights_.size(); ++i) weights_[i] += other.weights_[i];
  }

  [[nodiscard]] double total() const noexcept {
    double sum = 0;
    for (const Weight& weight : weights_) sum += static_cast<double>(weight);
    return sum;
  }

  /// The middle of the first bucket that `fraction` of the values do not exceed, or 0 if there are none.
  [[nodiscard]] double percentile(double fraction) const noexcept {
    const double rank = std::max(1.0, fraction * total());
    double seen = 0;
    for (std::size_t bucket = 0; bucket < weights_.size(); ++bucket) {
      seen += static_cast<double>(weights_[bucket]);
      if (seen < rank) continue;
      const std::size_t shift = std::max<std::size_t>(bucket >> Precision, 1) - 1;
      const auto width = static_cast<double>(std::uint64_t{1} << shift);
      return static_cast<double>(bucket - (shift << Precision)) * width + (width - 1) / 2;
    }
    return 0;
  }

 private:
  std::array<Weight, (Bits - Precision + 1) << Precision> weights_{};
};

}  // namespace yonder
