#include "group/kernels.hpp"

// A loop is inlined into a function for each vector unit, and only there compiled.
#define YONDER_LOOP [[gnu::always_inline]] static inline

namespace yonder::group {
namespace {

/// Small unsigned types would be promoted to int, whose overflow is undefined.
template <class T>
using Wide = std::conditional_t<std::is_integral_v<T> && sizeof(T) < 4, unsigned, T>;

template <class T, Reduction How>
YONDER_LOOP T combined(T left, T right) noexcept {
  if constexpr (How == Reduction::sum) {
    return static_cast<T>(Wide<T>{left} + right);
  } else if constexpr (How == Reduction::product) {
    return static_cast<T>(Wide<T>{left} * right);
  } else if constexpr (How == Reduction::minimum || How == Reduction::maximum) {
    const T winner = (How == Reduction::minimum ? right < left : left < right) ? right : left;
    if constexpr (std::is_floating_point_v<T>) return __builtin_isnan(right) ? right : winner;
    return winner;
  } else if constexpr (How == Reduction::bit_and) {
    return left & right;
  } else if constexpr (How == Reduction::bit_or) {
    return left | right;
  } else {
    return left ^ right;
  }
}

/// An element is `Width` numbers of type T.
template <class T, Reduction How, std::size_t Width = 1>
struct Combining {
  YONDER_LOOP void run(void* out, const void* left, const void* right, std::size_t count) noexcept {
#pragma omp simd
    for (std::size_t i = 0; i < count * Width; ++i)
      static_cast<T*>(out)[i] = combined<T, How>(static_cast<const T*>(left)[i], static_cast<const T*>(right)[i]);
  }
};

/// It is left to the baseline unit: GCC's vectoriser fuses these multiplications even where that is turned off.
template <class T>
void multiply_complex(void* out, const void* left, const void* right, std::size_t count) noexcept {
  for (std::size_t i = 0; i < 2 * count; i += 2) {
    const T* a = static_cast<const T*>(left) + i;
    const T* b = static_cast<const T*>(right) + i;
    const T real = a[0] * b[0] - a[1] * b[1];
    const T imaginary = a[0] * b[1] + a[1] * b[0];
    static_cast<T*>(out)[i] = real;
    static_cast<T*>(out)[i + 1] = imaginary;
  }
}

template <class T, std::size_t Width = 1>
struct Dividing {
  YONDER_LOOP void run(void* data, std::size_t count, Rank divisor) noexcept {
#pragma omp simd
    for (std::size_t i = 0; i < count * Width; ++i) static_cast<T*>(data)[i] /= static_cast<T>(divisor);
  }
};

/// No vector unit divides integers.
template <class T>
void divide_integers(void* data, std::size_t count, Rank divisor) noexcept {
  using Quotient = std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>;
  for (T& value : std::span(static_cast<T*>(data), count)) value = static_cast<T>(value / Quotient{divisor});
}

YONDER_LOOP float as_float(std::uint32_t bits) noexcept { return __builtin_bit_cast(float, bits); }
YONDER_LOOP std::uint32_t as_bits(float value) noexcept { return __builtin_bit_cast(std::uint32_t, value); }

constexpr std::uint32_t infinity_bits = 0x7f80'0000;

// The conversions have no branch, round to the nearest even, and make no subnormal float32, which a program may
// have told the processor to flush.

struct BFloat16 {
  YONDER_LOOP float widen(std::uint32_t half) noexcept { return as_float(half << 16); }
  YONDER_LOOP std::uint32_t narrow(float value) noexcept {
    const std::uint32_t bits = as_bits(value);
    const bool nan = (bits & 0x7fff'ffff) > infinity_bits;
    return (nan ? bits | 0x40'0000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

struct Float16 {
  /// The difference of the two formats' exponent biases, in a float32's exponent field.
  static constexpr std::uint32_t rebias = (127 - 15) << 23;

  YONDER_LOOP float widen(std::uint32_t half) noexcept {
    const std::uint32_t magnitude = half & 0x7fff;
    const std::uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 2 * rebias : rebias);
    const std::uint32_t subnormal = as_bits(static_cast<float>(static_cast<std::int32_t>(magnitude)) * 0x1p-24F);
    return as_float((half & 0x8000) << 16 | (magnitude < 0x400 ? subnormal : normal));
  }
  YONDER_LOOP std::uint32_t narrow(float value) noexcept {
    const std::uint32_t magnitude = as_bits(value) & 0x7fff'ffff;
    const std::uint32_t normal = (magnitude - rebias + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // The last bit of a float32 near 0.5 is worth 2^-24, as a subnormal float16's is, so the addition rounds.
    const std::uint32_t subnormal = as_bits(as_float(magnitude) + 0.5F) - as_bits(0.5F);
    const std::uint32_t finite = magnitude < as_bits(0x1p-14F) ? subnormal : normal;
    const std::uint32_t beyond = magnitude > infinity_bits ? 0x7e00 : 0x7c00;
    return (as_bits(value) >> 16 & 0x8000) | (magnitude < as_bits(0x1p16F) ? finite : beyond);
  }
};

template <class Format>
struct Widening {
  YONDER_LOOP void run(void* out, const void* in, std::size_t count) noexcept {
#pragma omp simd
    for (std::size_t i = 0; i < count; ++i)
      static_cast<float*>(out)[i] = Format::widen(static_cast<const std::uint16_t*>(in)[i]);
  }
};

template <class Format>
struct Narrowing {
  YONDER_LOOP void run(void* out, const void* in, std::size_t count) noexcept {
#pragma omp simd
    for (std::size_t i = 0; i < count; ++i)
      static_cast<std::uint16_t*>(out)[i] =
          static_cast<std::uint16_t>(Format::narrow(static_cast<const float*>(in)[i]));
  }
};

template <class Loop, class Function = decltype(&Loop::run)>
struct Compiled;

template <class Loop, class... Arguments>
struct Compiled<Loop, void (*)(Arguments...) noexcept> {
  static void baseline(Arguments... arguments) noexcept { Loop::run(arguments...); }
#if defined(__x86_64__)
  [[gnu::target("avx2")]] static void avx2(Arguments... arguments) noexcept { Loop::run(arguments...); }
  [[gnu::target("avx512f,avx512bw,avx512dq,avx512vl")]] static void avx512(Arguments... arguments) noexcept {
    Loop::run(arguments...);
  }
#endif
};

template <class Loop>
auto compiled([[maybe_unused]] VectorUnit unit) noexcept {
#if defined(__x86_64__)
  if (unit == VectorUnit::avx512) return &Compiled<Loop>::avx512;
  if (unit == VectorUnit::avx2) return &Compiled<Loop>::avx2;
#endif
  return &Compiled<Loop>::baseline;
}

template <class T>
Kernels for_numbers(Reduction how, VectorUnit unit) noexcept {
  using enum Reduction;
  // Where the bits are the same, types share a loop.
  using Bits =
      typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;
  if (how == sum) return {compiled<Combining<Bits, sum>>(unit)};
  if (how == product) return {compiled<Combining<Bits, product>>(unit)};
  if (how == minimum) return {compiled<Combining<T, minimum>>(unit)};
  if (how == maximum) return {compiled<Combining<T, maximum>>(unit)};
  if constexpr (std::is_integral_v<T>) {
    if (how == average) return {compiled<Combining<Bits, sum>>(unit), divide_integers<T>};
    if (how == bit_and) return {compiled<Combining<Bits, bit_and>>(unit)};
    if (how == bit_or) return {compiled<Combining<Bits, bit_or>>(unit)};
    return {compiled<Combining<Bits, bit_xor>>(unit)};
  } else {
    return how == average ? Kernels{compiled<Combining<T, sum>>(unit), compiled<Dividing<T>>(unit)} : Kernels{};
  }
}

Kernels for_booleans(Reduction how, VectorUnit unit) noexcept {
  using enum Reduction;
  if (how == average) return {};
  return for_numbers<std::uint8_t>(how == sum ? maximum : how == product ? minimum : how, unit);
}

template <class Format>
Kernels for_halves(Reduction how, VectorUnit unit) noexcept {
  const Kernels wide = for_numbers<float>(how, unit);
  return {wide.combine, wide.divide, compiled<Widening<Format>>(unit), compiled<Narrowing<Format>>(unit)};
}

template <class T>
Kernels for_complex(Reduction how, VectorUnit unit) noexcept {
  if (how == Reduction::product) return {multiply_complex<T>};
  if (how > Reduction::product) return {};
  return {compiled<Combining<T, Reduction::sum, 2>>(unit),
          how == Reduction::average ? compiled<Dividing<T, 2>>(unit) : nullptr};
}

}  // namespace

VectorUnit best_vector_unit() noexcept {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl"))
    return VectorUnit::avx512;
  if (__builtin_cpu_supports("avx2")) return VectorUnit::avx2;
#endif
  return VectorUnit::baseline;
}

Kernels kernels_for(DataType type, Reduction reduction, VectorUnit unit) noexcept {
  switch (type) {
    case DataType::boolean: return for_booleans(reduction, unit);
    case DataType::int8: return for_numbers<std::int8_t>(reduction, unit);
    case DataType::int16: return for_numbers<std::int16_t>(reduction, unit);
    case DataType::int32: return for_numbers<std::int32_t>(reduction, unit);
    case DataType::int64: return for_numbers<std::int64_t>(reduction, unit);
    case DataType::uint8: return for_numbers<std::uint8_t>(reduction, unit);
    case DataType::uint16: return for_numbers<std::uint16_t>(reduction, unit);
    case DataType::uint32: return for_numbers<std::uint32_t>(reduction, unit);
    case DataType::uint64: return for_numbers<std::uint64_t>(reduction, unit);
    case DataType::float16: return for_halves<Float16>(reduction, unit);
    case DataType::bfloat16: return for_halves<BFloat16>(reduction, unit);
    case DataType::float32: return for_numbers<float>(reduction, unit);
    case DataType::float64: return for_numbers<double>(reduction, unit);
    case DataType::complex64: return for_complex<float>(reduction, unit);
    case DataType::complex128: return for_complex<double>(reduction, unit);
  }
  return {};
}

}  // namespace yonder::group

#undef YONDER_LOOP
