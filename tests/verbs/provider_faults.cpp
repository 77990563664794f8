#include "verbs/provider_faults.hpp"

#include <gtest/gtest.h>

namespace yonder::test {
namespace {

using verbs::faults_of;
using verbs::Provider;
using verbs::ProviderFaults;

TEST(ProviderFaults, FollowFromTheNameOfTheLibrary) {
  EXPECT_EQ(verbs::release_in("/usr/lib/libibverbs.so.1.14.44.0"), 44U);
  EXPECT_EQ(verbs::release_in("libibverbs.so.1.8.28.12"), 28U);
  for (const char* other : {"", "libibverbs.so.1", "libibverbs.so.1.14", "libibverbs.so.1.14.", "libm.so.1.2.3.4"})
    EXPECT_FALSE(verbs::release_in(other)) << other;
  EXPECT_GE(verbs::loaded_release().value_or(0), 28U);
}

TEST(ProviderFaults, EndWithTheReleaseThatMendsThem) {
  EXPECT_EQ(faults_of(Provider::mlx5, 40), ProviderFaults{.windows = true});
  EXPECT_EQ(faults_of(Provider::irdma, 43), ProviderFaults{.immediate_data = true});
  EXPECT_EQ(faults_of(Provider::hns, 45), ProviderFaults{.most_inlined = 32});
  EXPECT_EQ(faults_of(Provider::bnxt_re, 46),
            (ProviderFaults{.atomics = true, .shared_receives = true, .resizing = true}));
  for (const unsigned release : {47, 56}) {
    EXPECT_EQ(faults_of(Provider::bnxt_re, release),
              (ProviderFaults{.shared_receives = true, .resizing = true, .most_inlined = 0}));
  }
  EXPECT_EQ(faults_of(Provider::bnxt_re, 64), ProviderFaults{.resizing = true});
  EXPECT_EQ(faults_of(Provider::bnxt_re, {}), ProviderFaults{.resizing = true});
  EXPECT_EQ(faults_of(Provider::mlx5, 41), ProviderFaults());
  EXPECT_EQ(faults_of(Provider::other, 28), ProviderFaults());
}

}  // namespace
}  // namespace yonder::test
