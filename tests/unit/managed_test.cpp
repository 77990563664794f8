#include "connection/protocol/managed.hpp"

#include <gtest/gtest.h>

#include "connection/protocol/keepalive.hpp"
#include "connection/protocol/state_table.hpp"
#include "unit/seeded.hpp"
#include "yonder/error.hpp"

namespace yonder::detail {
namespace {

using namespace std::chrono_literals;

TEST(ManagedGreeting, SurvivesEncodingAndPaddingAndFitsInfiniBand) {
  Seeded random(4);
  for (int round = 0; round < 200; ++round) {
    const managed::Greeting greeting{static_cast<std::uint8_t>(random.below(17)),
                                     static_cast<std::uint16_t>(1 + random.below(16'384)),
                                     64U << random.below(15),
                                     random.any() >> 24,
                                     random.any() >> 8,
                                     random.below(1ULL << 32),
                                     random.bytes(random.below(33))};
    std::vector<std::byte> bytes = greeting.encode();
    ASSERT_LE(bytes.size(), 56U);
    ASSERT_THROW(managed::Greeting::decode({bytes.data(), random.below(bytes.size())}), Error);
    bytes.resize(196);
    ASSERT_TRUE(managed::Greeting::decode(bytes) == greeting);
  }
}

TEST(ConnectionStates, EndForGoodAndCloseOnlyInOrder) {
  for (int to = 0; to <= static_cast<int>(State::error); ++to) {
    EXPECT_FALSE(is_legal_move(State::closed, static_cast<State>(to)));
    EXPECT_FALSE(is_legal_move(State::error, static_cast<State>(to)));
  }
  EXPECT_TRUE(is_legal_move(State::closing, State::closed));
  EXPECT_FALSE(is_legal_move(State::connected, State::closed));
}

/// On a virtual clock: when a peer that stops at `stop` is found dead, if it is within an hour.
std::optional<Clock::duration> time_of_verdict(Clock::duration stop, bool memory_answers) {
  const Clock::time_point start(123'456ms);
  const auto heartbeat = [&](Clock::time_point now) {
    return static_cast<std::uint64_t>(std::min(now - start, stop) / 50ms * 50);
  };
  Keepalive keepalive(10s, start);
  keepalive.on_heartbeat(start, heartbeat(start));
  for (Clock::time_point now = keepalive.next(start); now < start + 1h; now = keepalive.next(now)) {
    const Keepalive::Verdict verdict = keepalive.check(now, false);
    if (verdict == Keepalive::Verdict::dead) return now - start;
    if (verdict != Keepalive::Verdict::probe) continue;
    keepalive.on_probe();
    if (memory_answers || now - start < stop) keepalive.on_heartbeat(now, heartbeat(now));
  }
  return {};
}

TEST(KeepaliveRule, FindsAStoppedPeerInTimeAndNeverALiveOne) {
  EXPECT_FALSE(time_of_verdict(2h, false));
  Seeded random(5);
  for (int round = 0; round < 500; ++round) {
    const Clock::duration stop = 1ms * (1 + random.below(60'000));
    const Clock::duration silence = time_of_verdict(stop, random.coin()).value_or(1h) - stop;
    ASSERT_TRUE(silence >= 2500ms && silence <= 10s)
        << "stopped at " << stop / 1ms << ", found after " << silence / 1ms;
  }
}

}  // namespace
}  // namespace yonder::detail
