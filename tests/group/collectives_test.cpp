#include <sys/resource.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "group/ranks.hpp"
#include "unit/seeded.hpp"

namespace yonder::test {

INSTANTIATE_TEST_SUITE_P(On, Groups, testing::ValuesIn(tested_transports()), testing::PrintToStringParamName());

namespace {

using Words = std::vector<std::uint64_t>;
using Counts = std::vector<std::size_t>;

/// Elements `first` and on of what a rank gives. A sum of them shows a lost, doubled or misplaced one.
Words words_of(std::size_t rank, std::size_t first, std::size_t count) {
  Words words(count);
  std::uint64_t* word = words.data();
  for (std::size_t i = 0; i < count; ++i) word[i] = (rank + 1) * (first + i + 1) * 0x9e37'79b9'7f4a'7c15 + rank;
  return words;
}

Words sums_of(std::size_t ranks, std::size_t first, std::size_t count) {
  Words words(count);
  std::uint64_t* word = words.data();
  for (std::size_t i = 0; i < count; ++i)
    word[i] = ranks * (ranks + 1) / 2 * (first + i + 1) * 0x9e37'79b9'7f4a'7c15 + ranks * (ranks - 1) / 2;
  return words;
}

std::size_t total_of(const Counts& counts, std::size_t parts) {
  return std::accumulate(counts.begin(), counts.begin() + static_cast<std::ptrdiff_t>(parts), std::size_t{0});
}

void append(Words& to, const Words& more) { to.insert(to.end(), more.begin(), more.end()); }

/// Every collective once, with parts of these sizes.
Task<> try_all(Group& group, Counts counts, int root) {
  const auto rank = static_cast<std::size_t>(group.rank());
  const std::size_t ranks = counts.size();
  const std::size_t total = total_of(counts, ranks);
  const std::size_t own = total_of(counts, rank);
  const auto expect = [&](const char* call, const Words& got, const Words& wanted) {
    EXPECT_TRUE(got == wanted) << call << " on rank " << rank << " with root " << root << " and the parts "
                               << testing::PrintToString(counts);
  };
  const Words given = words_of(rank, 0, total);
  const Words sums = sums_of(ranks, 0, total);
  const Words part = words_of(rank, 0, counts[rank]);
  Words gathered;
  for (std::size_t from = 0; from < ranks; ++from) append(gathered, words_of(from, 0, counts[from]));

  Words data = given;
  co_await group.all_reduce(data);
  expect("all_reduce", data, sums);
  data = given;
  co_await group.reduce(data, root);
  expect("reduce", data, group.rank() == root ? sums : given);
  data = given;
  co_await group.broadcast(data, root);
  expect("broadcast", data, words_of(static_cast<std::size_t>(root), 0, total));
  co_await group.all_gather(part, Parts(data, counts));
  expect("all_gather", data, gathered);
  data = given;
  co_await group.gather(part, Parts(data, counts), root);
  expect("gather", data, group.rank() == root ? gathered : given);

  data.assign(counts[rank], 0);
  co_await group.reduce_scatter(ConstParts(given, counts), data);
  expect("reduce_scatter", data, sums_of(ranks, own, counts[rank]));
  co_await group.scatter(ConstParts(given, counts), data, root);
  expect("scatter", data, words_of(static_cast<std::size_t>(root), own, counts[rank]));

  data.assign(ranks * counts[rank], 0);
  Words wanted;
  for (std::size_t from = 0; from < ranks; ++from) append(wanted, words_of(from, own, counts[rank]));
  co_await group.all_to_all(ConstParts(given, counts), data);
  expect("all_to_all", data, wanted);
  co_await group.barrier();
}

Task<> try_seeded_sizes(Group& group) {
  const auto ranks = static_cast<std::size_t>(group.size());
  Seeded random(ranks);
  for (const std::size_t most : {0UL, 3UL, 150UL, 3000UL, sanitized ? 20'000UL : 40'000UL}) {
    co_await try_all(group, Counts(ranks, most), static_cast<int>(random.below(ranks)));
    Counts counts(ranks);
    for (std::size_t& count : counts) count = random.below(4) == 0 ? 0 : random.below(most + 1);
    co_await try_all(group, counts, static_cast<int>(random.below(ranks)));
  }
}

TEST_P(Groups, AnyNumberOfRanksGetsRightResultsForSeededSizes) {
  for (const int size : {1, 2, 4, 7}) alone([&] { run_ranks(size, GetParam(), try_seeded_sizes); });
}

TEST_P(Groups, ProcessesGetRightResultsForArraysOfManyPieces) {
  play_ranks(3, GetParam(), [](Context& context, Group& group) {
    context.run(try_all(group, {310'001, 5, 170'000}, 1));
    const std::uint64_t staging = group.statistics().staging_bytes;
    std::vector<std::uint8_t> large(16 * mib, 1);
    group.all_reduce(large, Reduction::bit_or).wait();
    EXPECT_EQ(group.statistics().staging_bytes, staging);
    EXPECT_LT(staging, 4 * mib);
    const GroupStatistics counts = group.statistics();
    EXPECT_EQ(GetParam() == Transport::shm     ? counts.shm_peers
              : GetParam() == Transport::verbs ? counts.verbs_peers
                                               : counts.iwarp_peers,
              2U);
  });
}

Task<> try_overlaps(Group& group) {
  const auto rank = static_cast<std::size_t>(group.rank());
  for (const std::size_t count : {2UL, 40'000UL}) {
    Words data = words_of(rank, 0, 3 * count + 1);
    const std::span all = std::span(data).first(3 * count);
    const auto expect = [](std::span<std::uint64_t> got, const Words& wanted) {
      EXPECT_TRUE(Words(got.begin(), got.end()) == wanted);
    };
    co_await group.all_reduce(all, std::span(data).subspan(1));
    expect(std::span(data).subspan(1), sums_of(3, 0, 3 * count));

    std::ranges::copy(words_of(rank, 0, 3 * count), data.begin());
    co_await group.reduce_scatter(all, all.subspan(rank * count, count));
    co_await group.all_gather(all.subspan(rank * count, count), all);
    expect(all, sums_of(3, 0, 3 * count));

    std::ranges::copy(words_of(rank, 0, 3 * count), data.begin());
    co_await group.all_to_all(all, all);
    for (std::size_t from = 0; from < 3; ++from)
      expect(all.subspan(from * count, count), words_of(from, rank * count, count));
  }
}

TEST(Group, InputAndOutputMayOverlap) {
  alone([] { run_ranks(3, Transport::shm, try_overlaps); });
}

Task<> try_rounding(Group& group) {
  for (const std::size_t count : {5UL, 70'000UL}) {
    Seeded random(static_cast<std::uint64_t>(group.rank()));
    std::vector<float> given(count);
    for (float& value : given)
      value = std::ldexp(static_cast<float>(random.below(1 << 24)), -static_cast<int>(random.below(30)));
    std::vector<float> first(count);
    std::vector<float> second(count);
    co_await group.all_reduce(given, first);
    co_await group.all_reduce(given, second);
    co_await group.broadcast(second, 4);
    EXPECT_EQ(std::memcmp(first.data(), second.data(), count * sizeof(float)), 0);

    // 256 and four ones are 260 in bfloat16, but only if no one is added to 256 there.
    std::vector<std::uint16_t> halves(count, group.rank() == 2 ? 0x4380 : 0x3f80);
    std::vector<std::uint16_t> result(count);
    const Array in(halves.data(), count, DataType::bfloat16);
    co_await group.all_reduce(in, Array(result.data(), count, DataType::bfloat16));
    EXPECT_TRUE(result == std::vector<std::uint16_t>(count, 0x4382));
    co_await group.reduce(in, 0, Reduction::average);
    EXPECT_TRUE(group.rank() != 0 || halves == std::vector<std::uint16_t>(count, 0x4250));
  }
}

TEST_P(Groups, EveryRankAndRunGetsTheSameBitsAndHalvesAreRoundedOnce) {
  alone([&] { run_ranks(5, GetParam(), try_rounding); });
}

Task<> count_traffic(Group& group) {
  const auto traffic_of = [&](Operation<> collective) -> Task<std::array<std::uint64_t, 3>> {
    const GroupStatistics before = group.statistics();
    co_await collective;
    const GroupStatistics after = group.statistics();
    co_return std::array{after.steps - before.steps, after.bytes_sent - before.bytes_sent,
                         after.bytes_received - before.bytes_received};
  };
  const auto steps_of = [](std::uint64_t steps, std::uint64_t size) {
    return std::array{steps, steps * size, steps * size};
  };
  Words data(1, 1);
  auto traffic = co_await traffic_of(group.all_reduce(data));
  EXPECT_EQ(traffic, steps_of(6, 8));
  EXPECT_EQ(data[0], 64U);
  data.assign(64 * 256, 1);
  traffic = co_await traffic_of(group.all_reduce(data));
  EXPECT_EQ(traffic, steps_of(2 * 63, 2048));
  EXPECT_TRUE(data == Words(data.size(), 64));
  Words part(256);
  traffic = co_await traffic_of(group.reduce_scatter(data, part));
  EXPECT_EQ(traffic, steps_of(63, 2048));
  traffic = co_await traffic_of(group.all_gather(part, data));
  EXPECT_EQ(traffic, steps_of(63, 2048));
  // Six partners in recursive doubling, of which one is also a neighbour in the ring.
  EXPECT_EQ(group.statistics().shm_peers, 7U);
}

TEST(Group, EachOf64RanksTakesTheStepsAndBytesOfTheAlgorithm) {
  alone([] {
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    run_ranks(64, Transport::shm, count_traffic);
  });
}

TEST_P(Groups, SeveralCollectivesAreInFlightAndEndInOrder) {
  const auto be_rank = [](Context&, Group& group) {
    const auto ranks = static_cast<std::size_t>(group.size());
    std::vector<Words> arrays;
    std::vector<std::size_t> ends;
    for (std::size_t i = 0; i < 12; ++i)
      arrays.push_back(words_of(static_cast<std::size_t>(group.rank()), i, i % 3 * 9000 + 1));
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      group.all_reduce(arrays[i]).then([&, i](const Result<>& result) {
        expect_success(result);
        ends.push_back(i);
      });
    }
    group.close().wait();
    EXPECT_EQ(ends.size(), arrays.size());
    EXPECT_TRUE(std::ranges::is_sorted(ends));
    for (std::size_t i = 0; i < arrays.size(); ++i) EXPECT_TRUE(arrays[i] == sums_of(ranks, i, arrays[i].size()));
    expect_error(group.barrier(), Errc::closed);
  };
  // A group of one has no connection to wait for when it closes.
  for (const int size : {1, 3}) play_ranks(size, GetParam(), be_rank);
}

TEST_P(Groups, ASplitGivesGroupsThatOutliveTheirParent) {
  play_ranks(5, GetParam(), [](Context&, Group& group) {
    const int rank = group.rank();
    Group half = group.split(rank == 4 ? -7 : rank % 2, -rank).wait();
    group = {};
    const std::vector<int> wanted = rank == 4 ? std::vector{4} : std::vector{rank % 2 + 2, rank % 2};
    std::vector<int> members(static_cast<std::size_t>(half.size()));
    half.all_gather(std::span(&rank, 1), members).wait();
    EXPECT_EQ(members, wanted);
    EXPECT_EQ(members.at(static_cast<std::size_t>(half.rank())), rank);
  });
}

TEST(Group, ABadArgumentFailsAloneAndSaysWhatIsWrong) {
  play_ranks(2, Transport::shm, [](Context& context, Group& group) {
    std::vector<float> three(3);
    std::vector<float> four(4);
    std::vector<int> integers(3);
    const auto refused = [](auto operation, std::string_view cause) {
      const Error error = ending_of(std::move(operation));
      expect_harmless(error, Errc::invalid_argument);
      expect_mentions(error.what(), cause);
    };
    refused(group.broadcast(three, 2), "broadcast: the group has the ranks 0 to 1, not 2");
    refused(group.send(three, -1), "ranks 0 to 1, not -1");
    refused(group.receive(three, 9), "ranks 0 to 1, not 9");
    refused(group.all_reduce(three, Reduction::bit_and), "float32 has no bit_and");
    refused(group.all_reduce(three, four), "the input has 3 elements, but the output 4");
    refused(group.all_reduce(three, integers), "float32 and int32");
    refused(group.all_reduce(Array(nullptr, 3, DataType::int8)), "there cannot be 3 int8");
    refused(group.all_reduce(Array(reinterpret_cast<char*>(four.data()) + 1, 2, DataType::float32)), "aligned");
    refused(group.all_gather(four, three), "3 elements do not make 2 equal parts");
    refused(group.all_gather(three, four), "gives 3 elements, but has room for 2");
    refused(group.all_gather(three, Parts(four, Counts{3, 3})), "do not add up");
    refused(group.all_gather(three, Parts(four, Counts{3, 1, 0})), "3 parts for 2 ranks");
    refused(Group::join(context, {.rank = 0}), "both the rank and the size");
    refused(Group::join(context, {.rank = 2, .size = 2}), "ranks 0 to 1, not 2");
    refused(Group::join(context, {.rank = 0, .size = 2, .meet = "127.0.0.1:0"}), "a TCP port");
    refused(Group::join(context, {.rank = 0, .size = 1, .timeout = 0s}), "must be positive");
    group.barrier().wait();
    expect_error([] { return Group().rank(); }, Errc::invalid_state);
  });
}

// Messages.

TEST_P(Groups, MessagesMatchByRankAndTagAndKeepTheirOrder) {
  play_ranks(3, GetParam(), [](Context&, Group& group) {
    const auto rank = static_cast<std::size_t>(group.rank());
    // More than a receiver keeps, so the later small ones are offered too.
    const auto size_of = [](std::size_t i) { return i % 50 == 7 ? 200'000 : i % 5 * 250; };
    constexpr std::size_t messages = 120;
    Results sends;
    std::vector<Words> sent;
    if (rank > 0) {
      for (std::size_t i = 0; i < messages; ++i)
        sends.start(group.send(sent.emplace_back(words_of(rank, i, size_of(i))), 0, 5));
      group.send(std::span(&rank, 1), 0, -6).then([](const Result<>& result) { expect_success(result); });
      group.barrier().wait();
      group.close().wait();
      EXPECT_EQ(sends.count(Errc::ok), messages);
      return;
    }
    group.barrier().wait();
    Words room(200'000);
    EXPECT_EQ(group.receive(room, 2, -6).wait().size, 8U);
    EXPECT_EQ(group.receive(room, Group::any_rank, -6).wait().rank, 1);
    std::array<std::size_t, 3> next{};
    for (std::size_t i = 0; i < 2 * messages; ++i) {
      if (i == 7) expect_error(group.receive(std::span(room).first(9), 1, 5), Errc::message_too_large);
      const Group::Received got = group.receive(room, i < 10 ? 1 : Group::any_rank, 5).wait();
      const auto from = static_cast<std::size_t>(got.rank);
      EXPECT_TRUE(Words(room.data(), room.data() + got.size / 8) ==
                  words_of(from, next[from], size_of(next[from])));
      ++next[from];
    }
    group.send(std::span(&rank, 1), 0).wait();
    EXPECT_EQ(group.receive(room, 0).wait().size, 8U);
    expect_mentions(expect_error(group.receive(room, 1), Errc::closed).what(), "rank 1 (");
    expect_error(group.receive(room, Group::any_rank), Errc::closed);
  });
}

TEST_P(Groups, AReceiveThatEndsEarlyLosesAndHarmsNothing) {
  play_ranks(2, GetParam(), [](Context&, Group& group) {
    Words data = words_of(0, 0, group.rank() == 0 ? 3000 : 0);
    if (group.rank() == 1) {
      data.resize(3000);
      expect_harmless(group.receive(data, 0).within(1ms), Errc::timed_out);
      group.set_timeout(20ms);
      expect_mentions(expect_error(group.receive(data, 0), Errc::timed_out).what(), "from rank 0");
      group.set_timeout(1h);
    }
    group.barrier().wait();
    group.rank() == 0 ? group.send(data, 1).wait() : void(group.receive(data, 0).wait());
    EXPECT_TRUE(data == words_of(0, 0, 3000));
  });
}

}  // namespace
}  // namespace yonder::test
