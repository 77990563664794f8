#include <sys/mman.h>
#include <sys/prctl.h>

#include <fstream>
#include <random>

#include "managers.hpp"

namespace yonder::test {
namespace {

std::size_t resident_pages(const Buffer& buffer) {
  std::vector<unsigned char> pages(buffer.size() / page);
  EXPECT_EQ(mincore(buffer.data(), buffer.size(), pages.data()), 0);
  return static_cast<std::size_t>(
      std::ranges::count_if(pages, [](unsigned char state) { return (state & 1) != 0; }));
}

std::size_t mapped_in_huge_pages() {
  std::ifstream totals("/proc/self/smaps_rollup");
  std::size_t kibibytes = 0;
  for (std::string word; totals >> word;) {
    if (word == "ShmemPmdMapped:") totals >> kibibytes;
  }
  return kibibytes * kib;
}

TEST(PoolClasses, AreFourByDefaultAndServeOtherSizesWithoutWaste) {
  alone([] {
    const Domain domain;
    const std::array held{domain.allocate(8),        domain.allocate(4 * kib),  domain.allocate(4 * kib + 1),
                          domain.allocate(64 * kib), domain.allocate(16 * mib), domain.allocate(20 * mib)};
    const PoolStatistics counted = domain.pool_statistics();
    std::vector<std::pair<std::uint64_t, std::uint64_t>> classes;
    for (const SizeClassStatistics& sized : counted.size_classes) classes.emplace_back(sized.size, sized.in_use);
    EXPECT_EQ(classes, (decltype(classes){{4 * kib, 1}, {64 * kib, 2}, {mib, 0}, {16 * mib, 1}}));
    EXPECT_EQ(counted.bytes_in_use, 64 + (4 + 8 + 64) * kib + 36 * mib);
  });
}

TEST(PoolClasses, KeepTheirMinimumReadyAndRefusePastTheirMaximum) {
  alone([] {
    const std::array classes{SizeClass{4 * kib, 2}, SizeClass{100'000, 3, 4}};
    const Domain domain({.size_classes = classes, .max_unused_bytes = 0});
    const std::uint64_t reserved = domain.pool_statistics().bytes_total;
    EXPECT_EQ(reserved, (2 * 4 + 3 * 100) * kib);
    std::vector<Buffer> held;
    for (const std::size_t size : {100'000, 50'000, 7'000, 100'000})
      fill_with(held.emplace_back(domain.allocate(size)).bytes(), 1);
    const SizeClassStatistics counted = domain.pool_statistics().size_classes.at(1);
    EXPECT_EQ(std::tuple(counted.hits, counted.misses, counted.peak_in_use), std::tuple(3, 1, 4));
    expect_mentions(expect_error([&] { return domain.allocate(90'000); }, Errc::limit_reached).what(),
                    "maximum of 4");
    EXPECT_EQ(domain.allocate(mib).size(), mib);
    held.pop_back();
    EXPECT_EQ(domain.allocate(90'000).size(), 90'000U);
    held.clear();
    EXPECT_EQ(domain.trim(), 0U);
    EXPECT_EQ(domain.pool_statistics().bytes_total, reserved);
  });
}

TEST(PoolClasses, AreLeftAloneByAConnectionsQueues) {
  alone([] {
    const std::array classes{SizeClass{4 * kib, 1, 1}, SizeClass{16 * mib, 1, 1}};
    const ManagerPair pair(address_on(Transport::iwarp), {.domain = {.size_classes = classes}});
    for (const auto& sized : pair.client.domain().pool_statistics().size_classes) EXPECT_EQ(sized.peak_in_use, 0U);
  });
}

TEST(PoolClasses, AreChecked) {
  alone([] {
    const std::vector<std::vector<SizeClass>> wrong{{{0}},          {{8192}, {4096}}, {{4096}, {4096}},
                                                    {{4096, 3, 2}}, {{SIZE_MAX}},     {{4096, SIZE_MAX / 2}},
                                                    {{mib, 5}}};
    for (const auto& classes : wrong) {
      expect_error([&] { return Domain({.max_pool_bytes = 4 * mib, .size_classes = classes}); },
                   Errc::invalid_argument);
    }
    EXPECT_EQ(Domain({.size_classes = {}}).allocate(page).size(), page);
  });
}

TEST(PoolMemory, IsPrefaultedOnlyOnRequest) {
  alone([] {
    EXPECT_EQ(resident_pages(Domain().allocate(mib)), 0U);
    EXPECT_EQ(resident_pages(Domain({.prefault = true}).allocate(mib)), mib / page);
  });
}

TEST(PoolMemory, IsInHugePagesExactlyWhenItSaysSoAndWorksWithout) {
  alone([] {
    for (const bool allowed : {true, false}) {
      ASSERT_EQ(prctl(PR_SET_THP_DISABLE, allowed ? 0 : 1, 0, 0, 0), 0);
      const Domain domain({.huge_pages = true});
      const std::array held{domain.allocate(100), domain.allocate(page), domain.allocate(3 * mib)};
      for (const Buffer& buffer : held) fill_pattern(buffer.bytes(), 1);
      for (const Buffer& buffer : held) EXPECT_TRUE(has_pattern(buffer.bytes(), 1));
      const std::uint64_t huge = domain.pool_statistics().bytes_in_huge_pages;
      EXPECT_LE(huge, allowed ? mapped_in_huge_pages() : 0);
      if (allowed && huge == 0) report_left_out("huge pages");
    }
  });
}

TEST(PoolMemory, IsGivenBackByTrimmingAndPastItsAllowance) {
  alone([] {
    const Domain domain({.max_unused_bytes = 2 * mib});
    std::vector<Buffer> held;
    for (int i = 0; i < 5; ++i) held.push_back(domain.allocate(mib));
    held.resize(1);
    EXPECT_EQ(domain.pool_statistics().bytes_total, 3 * mib);
    EXPECT_EQ(domain.trim(), 2 * mib);
    const PoolStatistics counted = domain.pool_statistics();
    EXPECT_EQ(std::tuple(counted.bytes_total, counted.peak_bytes_total, counted.peak_bytes_in_use),
              std::tuple(mib, 5 * mib, 5 * mib));
  });
}

TEST(PoolMemory, KeepsItsLimitsAndCountsWhileThreadsChurn) {
  alone([] {
    const std::array classes{SizeClass{4 * kib, 3, 6}, SizeClass{64 * kib, 1, 5}, SizeClass{mib, 0, 2}};
    const Domain domain({.max_pool_bytes = 3 * mib, .size_classes = classes, .max_unused_bytes = 300 * kib});
    std::atomic<std::uint64_t> made = 0;
    const auto churn = [&](unsigned seed) {
      std::minstd_rand random(seed);
      std::array<Buffer, 6> held;
      for (std::size_t i = 0; i < scaled(3000); ++i) {
        Buffer& buffer = held.at(random() % held.size());
        if (!buffer.empty()) {
          ASSERT_TRUE(has_pattern(buffer.bytes().last(8), buffer.size()));
        }
        const std::size_t alignment = std::size_t{1} << random() % 14;
        const std::size_t size = 8 + random() % (std::size_t{16} << random() % 17);
        const Error ending = ending_of([&] { return buffer = domain.allocate(size, alignment); });
        if (expect_error(ending, {Errc::ok, Errc::limit_reached}).code()) continue;
        ++made;
        ASSERT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % alignment, 0U);
        fill_pattern(buffer.bytes().last(8), size);
      }
    };
    {
      const std::array threads{std::jthread(churn, 1), std::jthread(churn, 2), std::jthread(churn, 3)};
    }
    const PoolStatistics counted = domain.pool_statistics();
    EXPECT_EQ(std::tuple(counted.allocations, counted.frees, counted.hits + counted.misses, counted.bytes_in_use),
              std::tuple(made.load(), made.load(), made.load(), 0));
    EXPECT_LE(counted.peak_bytes_total, 3 * mib);
    for (std::size_t i = 0; i < classes.size(); ++i) {
      EXPECT_EQ(counted.size_classes.at(i).in_use, 0U);
      EXPECT_LE(counted.size_classes.at(i).peak_in_use, classes.at(i).maximum);
    }
  });
}

}  // namespace
}  // namespace yonder::test
