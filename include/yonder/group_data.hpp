// What the calls of a Group work on. These are views of the caller's memory, which needs no registration.
#pragma once

#include <bit>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>

namespace yonder {

enum class DataType : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,  ///< Also for plain bytes.
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};

/// Integers wrap around, and their average is rounded towards zero. On booleans, `sum` and `maximum` mean "or", and
/// `product` and `minimum` "and". A NaN wins a `minimum` or a `maximum`. float16 and bfloat16 are accumulated in
/// float32, and rounded once.
enum class Reduction : std::uint8_t { sum, average, product, minimum, maximum, bit_and, bit_or, bit_xor };

namespace detail {

template <class T>
concept Element =
    (std::integral<T> && sizeof(T) <= 8) || std::same_as<T, std::byte> || std::same_as<T, float> ||
    std::same_as<T, double> || std::same_as<T, std::complex<float>> || std::same_as<T, std::complex<double>>;

template <Element T>
constexpr DataType data_type_of() noexcept {
  if constexpr (std::same_as<T, bool>) {
    return DataType::boolean;
  } else if constexpr (std::floating_point<T>) {
    return sizeof(T) == 4 ? DataType::float32 : DataType::float64;
  } else if constexpr (std::is_class_v<T>) {
    return sizeof(T) == 8 ? DataType::complex64 : DataType::complex128;
  } else {
    const DataType narrowest = std::is_signed_v<T> ? DataType::int8 : DataType::uint8;
    return static_cast<DataType>(static_cast<int>(narrowest) + std::countr_zero(sizeof(T)));
  }
}

}  // namespace detail

/// Elements of one type, side by side. Use `Array` and `ConstArray`.
template <class Void>
struct BasicArray {
  BasicArray() noexcept = default;
  BasicArray(Void* first, std::size_t elements, DataType of) noexcept : data(first), count(elements), type(of) {}
  /// From a vector, an array or a span of numbers or bytes.
  template <std::ranges::contiguous_range Range>
    requires std::ranges::borrowed_range<Range> && detail::Element<std::ranges::range_value_t<Range>> &&
             std::convertible_to<decltype(std::ranges::data(std::declval<Range&>())), Void*>
  BasicArray(Range&& range) noexcept
      : BasicArray(std::ranges::data(range), std::ranges::size(range),
                   detail::data_type_of<std::ranges::range_value_t<Range>>()) {}
  template <class Other>
    requires(std::is_const_v<Void> && !std::is_const_v<Other>)
  BasicArray(const BasicArray<Other>& other) noexcept : BasicArray(other.data, other.count, other.type) {}

  Void* data = nullptr;
  std::size_t count = 0;
  DataType type = DataType::uint8;
};

using Array = BasicArray<void>;
using ConstArray = BasicArray<const void>;

/// One array for each rank, in the order of the ranks. The call that takes it copies the lists. Use `Parts` and
/// `ConstParts`.
template <class Void>
struct BasicParts {
  BasicParts() noexcept = default;
  /// Equal parts of one array.
  template <std::convertible_to<BasicArray<Void>> Whole>
  BasicParts(Whole&& all) noexcept : whole(std::forward<Whole>(all)) {}
  /// Parts of one array that have these numbers of elements.
  BasicParts(BasicArray<Void> all, std::span<const std::size_t> sizes) noexcept : whole(all), counts(sizes) {}
  /// Separate arrays.
  template <std::convertible_to<std::span<const BasicArray<Void>>> List>
  BasicParts(List&& list) noexcept : each(std::forward<List>(list)) {}

  BasicArray<Void> whole{};
  std::span<const std::size_t> counts{};
  std::span<const BasicArray<Void>> each{};
};

using Parts = BasicParts<void>;
using ConstParts = BasicParts<const void>;

}  // namespace yonder
