#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

namespace yonder::cli::bench {

/// Counts values in fixed memory, each to within 0.2%.
class Histogram {
 public:
  void add(std::uint64_t value) noexcept {
    const unsigned shift = static_cast<unsigned>(std::bit_width(value >> precision));
    ++buckets_[(std::size_t{shift} << precision) + (value >> shift)];
    ++count_;
  }

  /// The least value that `fraction` of them do not exceed, or 0 if there are none.
  [[nodiscard]] double percentile(double fraction) const noexcept {
    const double rank = std::max(1.0, std::ceil(fraction * static_cast<double>(count_)));
    std::uint64_t seen = 0;
    for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
      seen += buckets_[bucket];
      if (static_cast<double>(seen) < rank) continue;
      const double width = std::ldexp(1, static_cast<int>(bucket >> precision));
      return static_cast<double>(bucket % (1U << precision)) * width + (width - 1) / 2;
    }
    return 0;
  }

 private:
  /// The leading bits that a bucket tells apart.
  static constexpr unsigned precision = 9;

  std::vector<std::uint64_t> buckets_ = std::vector<std::uint64_t>((65 - precision) << precision);
  std::uint64_t count_ = 0;
};

}  // namespace yonder::cli::bench
