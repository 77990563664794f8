#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

int main(int argc, char** argv) {
  // Tests fork, and a child must neither repeat nor lose buffered output.
  static_cast<void>(std::setvbuf(stdout, nullptr, _IOLBF, 0));
  const char* const ci = std::getenv("CI");
  const bool skips_fail = ci != nullptr && std::string_view(ci) == "true";

  testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  if (skips_fail && testing::UnitTest::GetInstance()->skipped_test_count() > 0) {
    std::puts("A test was skipped, which is a failure when CI=true.");
    return EXIT_FAILURE;
  }
  return status;
}
