// The parts of the cluster test that need no network.
#include <set>

#include "cli/cluster/ledger.hpp"
#include "cli/cluster/report.hpp"
#include "unit/seeded.hpp"

namespace yonder::cli::cluster {
namespace {

using namespace std::chrono_literals;

Plan plan_for(Rank ranks, Pattern pattern = Pattern::all_to_all, Type type = Type::rc) {
  return {.ranks = ranks, .pattern = pattern, .type = type, .size = 100, .depth = 4, .duration = 1s, .slot = 1ms};
}

std::vector<std::byte> message_of(const Stamp& stamp) {
  std::vector<std::byte> message(100);
  stamp.write(std::span(message).first<Stamp::size>());
  const std::vector<std::byte> bodies = Stamp::bodies(100);
  std::copy_n(&bodies[stamp.body_offset()], 100 - Stamp::size, &message[Stamp::size]);
  return message;
}

TEST(Schedule, InEverySlotOfAllToAllEachRankHasOneSender) {
  for (const Rank ranks : {2, 3, 8, 24}) {
    const Plan plan = plan_for(ranks);
    for (std::uint32_t slot = 0; slot < 3 * ranks; ++slot) {
      std::set<Rank> receivers;
      for (Rank rank = 0; rank < ranks; ++rank) {
        const std::uint32_t lane = slot % (ranks - 1);
        EXPECT_EQ(Schedule(plan, rank).begin(lane, slot / (ranks - 1)), slot * 1ms);
        EXPECT_EQ(plan.targets(rank)[lane], (rank + lane + 1) % ranks);
        receivers.insert(plan.targets(rank)[lane]);
      }
      EXPECT_EQ(receivers.size(), ranks);
    }
  }
}

TEST(Schedule, ASetRateSpacesMessagesAndStaggersTheSendersOfAllToOne) {
  Plan plan = plan_for(5, Pattern::all_to_one);
  plan.rate = 100'000;
  for (Rank rank = 1; rank < 5; ++rank) EXPECT_EQ(Schedule(plan, rank).begin(0, 7), 7ms + (rank - 1) * 250us);
}

TEST(Schedule, TheTurnAfterATimeIsTheFirstThatHasNotBegun) {
  Seeded random(1);
  for (int round = 0; round < 2000; ++round) {
    Plan plan = plan_for(2 + random.below(30));
    plan.slot = Time(1 + random.below(5'000'000));
    const Schedule schedule(plan, 0);
    const std::uint32_t lane = random.below(plan.ranks - 1);
    const Time now = random.coin() ? schedule.begin(lane, random.below(9)) : Time(random.below(4'000'000'000));
    const std::uint64_t turn = schedule.turn_after(lane, now);
    ASSERT_GT(schedule.begin(lane, turn), now);
    ASSERT_TRUE(turn == 0 || schedule.begin(lane, turn - 1) <= now);
  }
}

TEST(Ledger, EveryFlippedBitAndEveryCutCountsAsCorrupt) {
  Ledger ledger(plan_for(2), 0, 77);
  std::uint64_t number = 0;
  for (std::size_t bit = 0; bit < 800; ++bit) {
    std::vector<std::byte> message = message_of({77, number++, 1us, 1});
    message[bit / 8] ^= std::byte{1} << bit % 8;
    ledger.add(message, 1, 3us);
  }
  for (std::size_t size = 1; size < 100; ++size) {
    ledger.add(std::span<const std::byte>(message_of({77, number++, 1us, 1})).first(size), 1, 3us);
  }
  ledger.add(message_of({77, number, 1us, 1}), 1, 3us);
  EXPECT_EQ(ledger.from(1).damaged, 899U);
  EXPECT_EQ(ledger.from(1).intact, 1U);
  EXPECT_EQ(ledger.from(1).total_delay, 2000);
}

TEST(Ledger, DatagramsMayComeOutOfOrderButNotTwiceAndOtherRunsAreIgnored) {
  Ledger ledger(plan_for(3, Pattern::ring, Type::ud), 0, 77);
  for (const std::uint64_t number : {0, 5, 3, 5, 0, 4}) ledger.add(message_of({77, number, {}, 2}), {}, {});
  ledger.add(message_of({78, 9, {}, 2}), {}, {});
  EXPECT_EQ(ledger.from(2).arrived(), 4U);
  EXPECT_EQ(ledger.from(2).repeated, 2U);
  EXPECT_EQ(ledger.unreadable(), 0U);
  for (const Rank stranger : {1, 3}) ledger.add(message_of({77, 9, {}, stranger}), {}, {});
  EXPECT_EQ(ledger.unreadable(), 2U);
}

TEST(Ledger, OnAConnectionAMessageOutOfOrderIsCorrupt) {
  Ledger ledger(plan_for(2), 0, 77);
  for (const std::uint64_t number : {0, 2, 1}) ledger.add(message_of({77, number, {}, 1}), 1, {});
  EXPECT_EQ(ledger.from(1).damaged, 1U);
}

TEST(Clocks, TheTrueOffsetIsWithinTheErrorOfTheQuickestRound) {
  Seeded random(2);
  for (int trial = 0; trial < 200; ++trial) {
    const Time ahead = Time(random.below(4'000'000'000)) - 2s;
    ClockOffset offset;
    Time quickest = 1h;
    for (Time now{}; now < 16s; now += 1s) {
      const Time there(random.below(1'000'000));
      const Time back(random.below(1'000'000));
      offset.add_round(now, now + there + ahead, now + there + back);
      quickest = std::min(quickest, there + back);
    }
    EXPECT_LE(std::chrono::abs(offset.ahead - ahead), offset.error);
    EXPECT_LE(offset.error, quickest / 2 + 1ns);
  }
}

TEST(Notes, ANoteSurvivesTheWireAndNoPartOfOneIsTaken) {
  Seeded random(3);
  for (int trial = 0; trial < 100; ++trial) {
    Note note{static_cast<Note::Kind>(random.below(7))};
    for (auto count = random.below(5); count-- > 0;)
      note.numbers.push_back(static_cast<std::int64_t>(random.any()));
    for (auto count = random.below(5); count-- > 0;) note.texts.emplace_back(random.below(9), '\xff');
    const std::vector<std::byte> bytes = note.encode();
    EXPECT_EQ(Note::decode(bytes), note);
    EXPECT_FALSE(Note::decode(std::span(bytes).first(random.below(bytes.size()))));
  }
}

TEST(Report, TheMatrixMarksASlowLinkAndALossyOneAndKeepsAPeersTextHarmless) {
  const Plan plan = plan_for(3);
  std::vector<NodeFigures> nodes(3);
  for (NodeFigures& node : nodes) node.from.assign(3, {.bytes_per_second = 200'000'000, .received = 9});
  nodes[2].from[0].bytes_per_second = 90'000'000;
  nodes[0].from[1].lost = 4;
  nodes[1].host = "a\x1b[2J";
  nodes[1] = NodeFigures::decode(nodes[1].encode(), 3);
  std::string text;
  for (const std::string& line : report_lines(plan, nodes)) text += line + '\n';
  EXPECT_NE(text.find("          0       1       2\n"
                      "   0      -     200      90*\n"
                      "   1    200!      -     200\n"
                      "   2    200     200       -\n"),
            std::string::npos)
      << text;
  EXPECT_NE(text.find("1 -> 0: 200.00 MB/s, 9 received, 4 lost"), std::string::npos) << text;
  EXPECT_NE(text.find("a\\x1b[2J"), std::string::npos) << text;
  EXPECT_EQ(faults_of(plan, nodes), std::vector<std::string>{"rank 0: 4 messages did not arrive"});
  EXPECT_TRUE(faults_of(plan_for(3, Pattern::all_to_all, Type::ud), nodes).empty());
}

TEST(Report, RanksAreNamedInRuns) {
  EXPECT_EQ(name_ranks({3}), "rank 3");
  EXPECT_EQ(name_ranks({1, 4, 5, 6, 9, 10}), "ranks 1, 4-6, 9-10");
}

}  // namespace
}  // namespace yonder::cli::cluster
