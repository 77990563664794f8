// Two ends' flow control against each other, with the wire and the application as queues.
#include "connection/protocol/flow_control.hpp"

#include <gtest/gtest.h>

#include <deque>

#include "connection/receive/patience.hpp"
#include "unit/seeded.hpp"

namespace yonder::detail {
namespace {

using managed::Header;
using managed::Type;

struct FlowEnd {
  struct Send {
    Header header;
    std::uint32_t streamed;
  };

  FlowEnd(std::uint32_t own_window, std::uint32_t stream_window)
      : window(own_window),
        flow(window, stream_window),
        free_receives(window + managed::spare_receives(window, stream_window > 0)) {}

  /// The peer has a receive for every Send at the moment that it leaves, as a NIC that never retries needs.
  void post(FlowEnd& peer, std::uint32_t bare, std::uint32_t streamed = 0) {
    ASSERT_GT(peer.free_receives--, 0U);
    peer.wire.push_back({Header::from_word(flow.with_returns(bare)), streamed});
    flow.on_header_sent();
  }

  bool send(FlowEnd& peer, bool large) {
    const std::uint32_t size = 1 + left_to_send * 2'654'435'761U % (256U << left_to_send % 9);
    if (left_to_send == 0 || flow.credits() == 0) return false;
    if (large && flow.suits_stream(size) && flow.fits_stream_window(size)) {
      EXPECT_EQ(flow.on_streamed(size), std::exchange(streamed_bytes, streamed_bytes + size));
      post(peer, FlowControl::bare_header(Type::streamed), size);
    } else {
      if (large && !flow.may_announce()) return false;
      post(peer, FlowControl::bare_header(large ? Type::rendezvous : Type::message));
      if (large) flow.on_announced();
    }
    flow.spend(1);
    --left_to_send;
    return true;
  }

  bool do_duties(FlowEnd& peer) {
    if (flow.closable() > 0) return flow.on_closed(), true;
    if (!flow.control_due()) return false;
    post(peer, flow.control_header());
    flow.on_control_sent();
    return true;
  }

  bool take_arrival() {
    if (wire.empty()) return false;
    const auto [header, streamed] = wire.front();
    wire.pop_front();
    if (header.type == Type::control) {
      ++free_receives;
    } else {
      unread.push_back({header, streamed});
    }
    EXPECT_TRUE(header.type != Type::rendezvous || flow.take_rendezvous());
    EXPECT_TRUE(flow.take_streamed(streamed) && flow.take_returns(header));
    EXPECT_LE(unread.size(), window);
    return true;
  }

  bool receive() {
    if (unread.empty()) return false;
    const auto [header, streamed] = unread.front();
    if (header.type == Type::rendezvous) flow.on_read(1);
    unread.pop_front();
    ++received;
    ++spent_receives;
    if (flow.on_taken()) free_receives += std::exchange(spent_receives, 0);
    if (streamed > 0 && flow.on_streamed_taken(streamed)) free_receives += std::exchange(spent_receives, 0);
    return true;
  }

  bool act(FlowEnd& peer, std::uint32_t action) {
    return action < 2    ? send(peer, action == 1)
           : action == 2 ? do_duties(peer)
           : action == 3 ? take_arrival()
                         : receive();
  }

  std::uint32_t window;
  FlowControl flow;
  std::uint32_t free_receives;
  std::uint32_t spent_receives = 0;
  std::uint32_t left_to_send = 300;
  std::uint32_t received = 0;
  std::uint64_t streamed_bytes = 0;
  std::deque<Send> wire;
  std::deque<Send> unread;
};

TEST(FlowControl, NeverOverrunsTheReceivesAndNeverStallsInAnyOrderOfEvents) {
  Seeded random(11);
  std::uint64_t streamed_bytes = 0;
  for (int round = 0; round < 150 && !HasFailure(); ++round) {
    const auto any_window = [&] { return 1 + random.below(random.coin() ? 9 : 200); };
    const std::uint32_t stream_window = round % 3 == 0 ? 0 : 64 << 10;
    std::array ends{FlowEnd(any_window(), stream_window), FlowEnd(any_window(), stream_window)};
    for (std::size_t i = 0; i < 2; ++i) {
      ends[i].flow.meet(ends[1 - i].window, stream_window);
      if (random.coin()) ends[i].flow.return_credits_early();
    }
    // Some kinds of event are rare in each round, so that every queue gets full in one.
    std::array<std::uint32_t, 10> rarity{};
    for (std::uint32_t& one_in : rarity) one_in = random.coin() ? 1 : 20;
    for (bool any = true; any;) {
      any = false;
      for (std::uint32_t i = 0; i < 10; ++i)
        any = (random.below(rarity[i]) == 0 && ends[i % 2].act(ends[1 - i % 2], i / 2)) || any;
      for (std::uint32_t i = 0; i < 10 && !any; ++i) any = ends[i % 2].act(ends[1 - i % 2], i / 2);
    }
    for (const FlowEnd& end : ends) {
      EXPECT_EQ(end.received, 300U) << "with a window of " << end.window;
      EXPECT_TRUE(stream_window > 0 || end.streamed_bytes == 0);
      streamed_bytes += end.streamed_bytes;
      EXPECT_EQ(end.flow.unread() + end.flow.to_read(), 0U);
    }
  }
  EXPECT_GT(streamed_bytes, 0U);
}

TEST(FlowControl, RefusesReturnsThatItWasNotOwedAndChangesNothing) {
  FlowControl flow(8);
  flow.meet(8);
  flow.spend(2);
  flow.on_announced();
  EXPECT_FALSE(flow.take_returns({Type::control, false, 0, 3}));
  EXPECT_FALSE(flow.take_returns({Type::control, false, 2, 2}));
  EXPECT_EQ(flow.credits(), 6U);
  EXPECT_TRUE(flow.take_returns({Type::control, false, 1, 2}));
  EXPECT_EQ(flow.credits(), 8U);
  EXPECT_EQ(flow.closable(), 1U);
}

TEST(FlowControl, InPlainModeOwesNothingAndRepostsEachReceive) {
  FlowControl flow;
  for (int i = 0; i < 1000; ++i) {
    flow.spend(1);
    ASSERT_TRUE(flow.on_taken() && flow.credits() > 0 && !flow.control_due());
  }
}

TEST(Patience, BacksOffFromWaitingInVainAndRecoversOnceThatPays) {
  Patience patience;
  int waits = 0;
  for (int i = 0; i < 320; ++i) {
    waits += patience.would_wait() ? 1 : 0;
    patience.note(patience.would_wait(), false);
  }
  EXPECT_EQ(waits, 4 + 9);
  patience.note(patience.would_wait(), false);
  patience.note(false, true);
  EXPECT_FALSE(patience.would_wait()) << "a message that was there already says nothing about waiting";
  patience.note(true, true);
  EXPECT_TRUE(patience.would_wait());
}

}  // namespace
}  // namespace yonder::detail
