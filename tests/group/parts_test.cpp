#include <cmath>
#include <cstring>
#include <limits>

#include "group/arguments.hpp"
#include "group/reducer.hpp"
#include "meeting/launcher.hpp"
#include "unit/seeded.hpp"

namespace yonder::test {
namespace {

using group::kernels_for;
using group::VectorUnit;

template <class T>
T reduced(T left, T right, Reduction reduction) {
  const group::Reducer reducer(detail::data_type_of<T>(), reduction, 2);
  const auto bytes = [](T& value) { return reinterpret_cast<std::byte*>(&value); };
  reducer.pass(bytes(left), bytes(left), bytes(right), 1, true, true);
  return left;
}

TEST(Arguments, AreInPlaceOnlyIfNoOtherRanksPartIsTheOutputToo) {
  const group::Roster roster({{"", 0, 0, "one"}, {"", 0, 0, "other"}}, 0);
  std::vector<int> own(4);
  std::vector<int> other(4);
  const auto overlaps = [&](std::vector<int>& second) {
    group::Collective collective;
    group::Arguments arguments(collective, roster, group::Call::Kind::reduce_scatter);
    const std::array<ConstArray, 2> parts{own, second};
    arguments.inputs(std::span<const ConstArray>(parts));
    arguments.output(own);
    arguments.finish_scattering();
    return collective.overlaps;
  };
  EXPECT_FALSE(overlaps(other));
  EXPECT_TRUE(overlaps(own));
}

TEST(Kernels, DoWhatTheirNamesSay) {
  using enum Reduction;
  EXPECT_EQ(reduced<std::int8_t>(127, 1, sum), -128);
  EXPECT_EQ(reduced<std::uint16_t>(65535, 65535, product), 1);
  EXPECT_EQ(reduced<std::int32_t>(-4, -3, average), -3);
  EXPECT_EQ(reduced<std::int64_t>(-1, 1, minimum), -1);
  EXPECT_EQ(reduced<std::uint32_t>(~0U, 1, maximum), ~0U);
  EXPECT_EQ(reduced<std::uint8_t>(12, 10, bit_and), 8);
  EXPECT_EQ(reduced<std::int16_t>(12, 10, bit_or), 14);
  EXPECT_EQ(reduced<std::uint64_t>(12, 10, bit_xor), 6U);
  EXPECT_EQ(reduced(1.0, 2.0, average), 1.5);
  EXPECT_TRUE(reduced(true, true, sum) && !reduced(true, false, product) && !reduced(true, true, bit_xor));
  EXPECT_TRUE(reduced<std::complex<float>>({1, 2}, {3, 4}, product) == std::complex<float>(-5, 10));
  EXPECT_TRUE(reduced<std::complex<double>>({1, 2}, {3, 4}, average) == std::complex<double>(2, 3));
  const float nan = std::numeric_limits<float>::quiet_NaN();
  for (const Reduction which : {minimum, maximum})
    EXPECT_TRUE(std::isnan(reduced(nan, 1.0F, which)) && std::isnan(reduced(1.0F, nan, which)));
}

TEST(Kernels, GiveTheSameBitsOnEveryVectorUnit) {
  Seeded random(1);
  constexpr std::size_t count = 203;
  std::vector<std::byte> left = random.bytes(16 * count);
  std::vector<std::byte> right = random.bytes(16 * count);
  // No float is a NaN or becomes one.
  for (std::size_t i = 3; i < left.size(); i += 4) (left[i] &= std::byte{0xbf}), (right[i] &= std::byte{0xbf});
  for (std::size_t pair = 0; pair < group::types.size() * group::reduction_names.size(); ++pair) {
    const auto result_on = [&](VectorUnit unit) {
      const group::Kernels kernels =
          kernels_for(static_cast<DataType>(pair / 8), static_cast<Reduction>(pair % 8), unit);
      std::vector<std::byte> out(left.size());
      if (kernels.combine != nullptr) kernels.combine(out.data(), left.data(), right.data(), count);
      if (kernels.divide != nullptr) kernels.divide(out.data(), count, 3);
      return out;
    };
    for (const VectorUnit unit : {VectorUnit::avx2, VectorUnit::avx512})
      EXPECT_TRUE(unit > group::best_vector_unit() || result_on(unit) == result_on(VectorUnit::baseline)) << pair;
  }
}

TEST(Kernels, WidenEveryHalfExactlyAndRoundToTheNearestEven) {
  for (const auto& [type, fraction, bias] :
       {std::tuple(DataType::float16, 10, 15), std::tuple(DataType::bfloat16, 7, 127)}) {
    const group::Kernels kernels = kernels_for(type, Reduction::sum, group::best_vector_unit());
    const auto narrow = [&](float value) {
      std::uint16_t half = 0;
      kernels.narrow(&half, &value, 1);
      return int{half};
    };
    const auto exact = [bits = fraction, least = 1 - bias - fraction](int half) {
      const int exponent = half >> bits;
      return std::ldexp((half & ((1 << bits) - 1)) + (exponent > 0 ? 1 << bits : 0),
                        least + std::max(exponent - 1, 0));
    };
    const int infinity = (2 * bias + 1) << fraction;
    for (int half = 0; half < infinity; ++half) {
      const auto negative = static_cast<std::uint16_t>(half | 0x8000);
      float wide = 0;
      kernels.widen(&wide, &negative, 1);
      const auto middle = static_cast<float>((exact(half) + exact(half + 1)) / 2);
      ASSERT_TRUE(wide == -exact(half) && narrow(wide) == negative && narrow(middle) == half + half % 2 &&
                  narrow(std::nextafter(middle, 0.0F)) == half &&
                  narrow(std::nextafter(middle, INFINITY)) == half + 1)
          << half;
    }
    EXPECT_EQ(narrow(INFINITY), infinity);
    EXPECT_GT(narrow(NAN) & 0x7fff, infinity);
  }
}

TEST(Launchers, RankZeroIsOnTheFirstHostOfSlurmsList) {
  EXPECT_EQ(meeting::first_host("node[07-09,12],other"), "node07");
  EXPECT_EQ(meeting::first_host("a,b[1-2]"), "a");
  EXPECT_EQ(meeting::first_host("rack[2,4]-n[01-08]"), "rack2-n01");
  EXPECT_EQ(meeting::first_host("[2001:db8::1]"), "2001:db8::1");
}

}  // namespace
}  // namespace yonder::test
