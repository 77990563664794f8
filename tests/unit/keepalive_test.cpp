// The keepalive over a modelled link, on a virtual clock.
#include "connection/protocol/keepalive.hpp"

#include <gtest/gtest.h>

#include "unit/seeded.hpp"

namespace yonder::detail {
namespace {

using namespace std::chrono_literals;

struct SlowLink {
  std::uint64_t bytes_per_tick = 320;  ///< 256 kbit/s.
  std::uint64_t backlog_out = 0;       ///< What each side keeps queued for as long as it can.
  std::uint64_t backlog_in = 0;
  std::uint64_t trickle = 0;  ///< Bytes that we add in each tick, besides.
  std::uint64_t peer_buffer = 128 << 10;
  bool peer_is_nic = false;  ///< It goes on answering for a stopped process.
  Clock::duration stop = 1h;
  Clock::duration pause = 1h;

  static constexpr std::chrono::milliseconds tick{10};

  /// How long after `stop` the peer is declared dead, if it is within `duration`.
  [[nodiscard]] std::optional<Clock::duration> verdict(Clock::duration duration) const {
    const Clock::time_point start(123'456ms);
    Keepalive keepalive(10s, start);
    keepalive.on_heartbeat(start, 0);
    Clock::time_point check = keepalive.next(start);
    device::Traffic traffic;
    std::uint64_t read_by_peer = 0;
    std::uint64_t sent_by_peer = 0;
    std::uint64_t heartbeat = 0;
    std::uint64_t response = 0;
    std::uint64_t probe_end = 0;  // Positions in the two streams, or 0 for none.
    std::uint64_t response_end = 0;
    for (Clock::duration time{}; time < duration; time += tick) {
      const bool running = time < stop || time >= stop + pause;
      if (running) heartbeat = static_cast<std::uint64_t>(time / 50ms * 50);
      traffic.sent = std::max(traffic.sent + trickle, traffic.acknowledged + backlog_out);
      traffic.acknowledged =
          std::min({traffic.sent, traffic.acknowledged + bytes_per_tick, read_by_peer + peer_buffer});
      if (running || peer_is_nic) {
        read_by_peer = traffic.acknowledged;
        sent_by_peer = std::max(sent_by_peer, traffic.received + backlog_in);
      }
      if (probe_end != 0 && read_by_peer >= probe_end) {
        probe_end = 0;
        response = heartbeat;
        response_end = sent_by_peer += 28;
      }
      traffic.received = std::min(sent_by_peer, traffic.received + bytes_per_tick);
      if (response_end != 0 && traffic.received >= response_end) {
        response_end = 0;
        keepalive.on_heartbeat(start + time, response);
      }
      if (start + time < check) continue;
      const Keepalive::Verdict verdict = keepalive.check(start + time, false, traffic);
      if (verdict == Keepalive::Verdict::dead) return time - stop;
      if (verdict == Keepalive::Verdict::probe) {
        keepalive.on_probe();
        probe_end = traffic.sent += 52;
      }
      check = keepalive.next(start + time);
    }
    return {};
  }

  [[nodiscard]] Clock::duration time_for(std::uint64_t bytes) const {
    return tick * static_cast<std::int64_t>(bytes / bytes_per_tick + 1);
  }
};

SlowLink any_slow_link(Seeded& random) {
  const auto backlog = [&] { return random.coin() ? 0 : random.below(1U << (12 + random.below(10))); };
  return {.bytes_per_tick = 320U << random.below(8),
          .backlog_out = backlog(),
          .backlog_in = backlog(),
          .trickle = random.coin() ? 0U : 24U,
          .peer_is_nic = random.coin(),
          .stop = 1ms * random.below(60'000)};
}

TEST(Keepalive, AtItsShortestWaitsForAStandbyThreadAndThenAPause) {
  Clock::time_point now(123'456ms);
  Keepalive keepalive(500ms, now);
  keepalive.on_heartbeat(now, 0);
  do now = keepalive.next(now);
  while (keepalive.check(now, false) != Keepalive::Verdict::probe);
  keepalive.on_probe();
  for (const Clock::time_point answered = now + 50ms + 124ms; (now = keepalive.next(now)) < answered;)
    EXPECT_EQ(keepalive.check(now, false), Keepalive::Verdict::wait);
}

TEST(KeepaliveOnASlowLink, ToleratesAnyBacklogAndAShortPause) {
  Seeded random(6);
  for (int round = 0; round < 100; ++round) {
    SlowLink link = any_slow_link(random);
    link.pause = 1ms * random.below(2500);
    ASSERT_FALSE(link.verdict(200s)) << "round " << round;
  }
}

TEST(KeepaliveOnASlowLink, FindsAStoppedPeerOnceItsKernelHasNothingToSendAndNoRoom) {
  Seeded random(7);
  for (int round = 0; round < 100; ++round) {
    SlowLink link = any_slow_link(random);
    link.peer_is_nic = false;
    const std::uint64_t buffered = std::max(link.backlog_in, link.backlog_out > 0 ? link.peer_buffer : 0);
    ASSERT_LE(link.verdict(1h).value_or(1h) / 1ms, (10s + link.time_for(buffered)) / 1ms) << "round " << round;
  }
}

TEST(KeepaliveOnASlowLink, FindsAStoppedPeerWhoseNicKeepsTheLinkBusy) {
  Seeded random(8);
  for (int round = 0; round < 100; ++round) {
    SlowLink link = any_slow_link(random);
    link.peer_is_nic = true;
    const Clock::duration round_trip = link.time_for(link.backlog_out + link.backlog_in);
    ASSERT_LE(link.verdict(1h).value_or(1h) / 1ms, (30s + 4 * round_trip) / 1ms) << "round " << round;
  }
}

}  // namespace
}  // namespace yonder::detail
