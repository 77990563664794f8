// The loops of the reductions, compiled for each kind of vector unit.
#pragma once

#include "group/types.hpp"

namespace yonder::group {

/// `out` may be `left` or `right`.
using Combine = void (*)(void* out, const void* left, const void* right, std::size_t count) noexcept;
using Convert = void (*)(void* out, const void* in, std::size_t count) noexcept;
using Divide = void (*)(void* data, std::size_t count, Rank divisor) noexcept;

struct Kernels {
  Combine combine = nullptr;  ///< Null if the type does not have the reduction.
  Divide divide = nullptr;    ///< Only for an average.
  /// Only for the half types, whose other kernels work on float32.
  Convert widen = nullptr;
  Convert narrow = nullptr;
};

enum class VectorUnit : std::uint8_t { baseline, avx2, avx512 };

VectorUnit best_vector_unit() noexcept;
/// All units give the same bits, but for the payload of a NaN.
Kernels kernels_for(DataType type, Reduction reduction, VectorUnit unit) noexcept;

}  // namespace yonder::group
