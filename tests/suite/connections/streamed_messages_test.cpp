// Large messages that go to a soft peer with no round trip.
#include <random>

#include "support/parts.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(StreamedMessages, Pair, on({Transport::shm, Transport::iwarp}));

/// From adopted memory, which is streamed on both transports.
Buffer own_pattern(End& end, std::size_t size, std::size_t seed) {
  Buffer bytes = end.zeros(size, Memory::adopted);
  std::ranges::copy(end.pattern(size, seed).bytes(), bytes.data());
  return bytes;
}

TEST_P(StreamedMessages, OfAClosedConnectionNeedNoRoomInThePool) {
  settings.domain.max_pool_bytes = 32 * mib;
  run(
      [](End& server) {
        const Buffer room = server.zeros(mib, Memory::adopted);
        const std::vector<Buffer> rest = server.fill_pool();
        server.peer.closed().wait();
        for (std::size_t i = 0; i < 2; ++i) {
          EXPECT_EQ(server.peer.receive_into(room).wait(), mib);
          EXPECT_TRUE(has_pattern(room.bytes(), i));
        }
        expect_error(server.peer.receive_into(room), Errc::closed);
      },
      [](End& client) {
        for (std::size_t i = 0; i < 2; ++i) client.peer.send(own_pattern(client, mib, i)).wait();
        client.peer.close().wait();
      });
}

TEST_P(StreamedMessages, AreSentWhileTheReceiverIsAwayHoldUpNoReadAndOutliveTheConnection) {
  run(
      [](End& server) {
        server.offer(server.pattern(100, 9));
        server.stay_away_until("sent");
        server.peer.closed().wait();
        const Buffer room = server.zeros(mib);
        expect_error(server.peer.receive_into(room.slice(0, 10)), Errc::message_too_large);
        EXPECT_EQ(server.peer.receive_into(room).wait(), mib);
        EXPECT_TRUE(has_pattern(room.bytes(), 0));
        for (std::size_t i = 1; i < 6; ++i) EXPECT_TRUE(has_pattern(server.peer.receive().wait(), i));
        expect_error(server.peer.receive(), Errc::closed);
      },
      [](End& client) {
        const Remote remote = client.offered();
        for (std::size_t i = 0; i < 6; ++i) client.peer.send(own_pattern(client, mib - i, i)).wait();
        const Buffer copy = client.zeros(100);
        client.peer.read(copy, remote).wait();
        EXPECT_TRUE(has_pattern(copy.bytes(), 9));
        const Statistics counted = client.peer.statistics();
        EXPECT_EQ(counted.sends, 6U);
        EXPECT_EQ(counted.writes, 0U);
        client.tell("sent");
        client.peer.close().wait();
      });
}

TEST_P(StreamedMessages, BeyondThePeersLimitWaitUntilItReceives) {
  settings.both({.max_held_bytes = 256 * kib});
  run(
      [](End& server) {
        server.serve_until([&] { return server.peer.statistics().receive_queue == 3; });
        server.tell("announced");
        server.serve_until("looked");
        for (std::size_t i = 0; i < 3; ++i) EXPECT_TRUE(has_pattern(server.peer.receive().wait(), i));
      },
      [](End& client) {
        for (std::size_t i = 0; i < 2; ++i) client.peer.send(own_pattern(client, 128 * kib, i)).wait();
        Results third;
        const Buffer last = own_pattern(client, 128 * kib, 2);
        third.start(client.peer.send(last));
        client.serve_until("announced");
        EXPECT_FALSE(third.all_ended());
        client.tell("looked");
        client.serve_until(third);
        expect_success(third[0]);
      });
}

// Without a standby thread, the sender hands over only what the wire takes at once.
TEST_P(StreamedMessages, ThatAreLandingAreKeptWhenTheirReceiveIsCancelled) {
  static constexpr std::size_t size = 32 * mib;
  settings.both({.max_message_size = size, .max_held_bytes = size});
  run_unconnected(
      [](End& server) {
        server.peer = server.meet();
        const Buffer room = server.zeros(size, Memory::adopted);
        const std::stop_source stop;
        Results first;
        first.start(server.peer.receive_into(room).until(stop.get_token()));
        server.serve_until([&] { return !is_zero(room.bytes().first(page)); });
        stop.request_stop();
        server.serve_until(first);
        expect_error(first[0], Errc::cancelled);
        fill_with(room.bytes(), 0);
        server.tell("cancelled");
        EXPECT_TRUE(has_pattern(server.peer.receive().wait(), 1));
        EXPECT_TRUE(is_zero(room.bytes()));
      },
      [](End& client) {
        Context alone(client.domain, {.standby = Standby::off});
        Connection peer = alone.connect(client.server_address(), client.settings.client).wait();
        const Buffer message = own_pattern(client, size, 1);
        peer.send(message).then([](const Result<>& sent) { expect_success(sent); });
        sleep_until("cancelled");
        peer.close().wait();
      });
}

TEST_P(StreamedMessages, KeepTheirPlaceAmongSmallOnesAndRendezvousHoweverTheyAreSentAndReceived) {
  static constexpr std::size_t count = 400;
  static constexpr auto size_of = [](std::size_t i) {
    return 1 + i * 2'654'435'761U % (std::size_t{300} << i % 11);
  };
  settings.both({.receive_depth = 16, .max_held_bytes = 256 * kib});
  run(
      [](End& server) {
        std::minstd_rand random(1);
        const Buffer room = server.zeros(mib);
        for (std::size_t i = 0; i < count;) {
          if (random() % 8 == 0) server.context.sleep(200us).wait();
          if (random() % 3 == 0) {
            const Message message = server.peer.receive().wait();
            ASSERT_TRUE(message.size() == size_of(i) && has_pattern(message, i)) << i;
            ++i;
            continue;
          }
          const std::stop_source stop;
          if (random() % 2 == 0) server.context.sleep(0us).then([stop](const Result<>&) { stop.request_stop(); });
          const Result<std::size_t> size = server.peer.receive_into(room).until(stop.get_token()).result();
          expect_error(size, {Errc::ok, Errc::cancelled});
          ASSERT_TRUE(!size || (*size == size_of(i) && has_pattern(room.bytes().first(*size), i))) << i;
          i += size ? 1 : 0;
        }
      },
      [](End& client) {
        std::minstd_rand random(2);
        std::vector<Buffer> kept;
        Results sends;
        for (std::size_t i = 0; i < count; ++i) {
          const Buffer bytes =
              random() % 2 == 0 ? own_pattern(client, size_of(i), i) : client.pattern(size_of(i), i);
          const std::size_t cut = random() % bytes.size();
          const std::array pieces{bytes.slice(0, cut), bytes.slice(cut, bytes.size() - cut)};
          sends.start(random() % 3 == 0 ? client.peer.send(pieces) : client.peer.send(bytes));
          kept.push_back(bytes);
          if (random() % 4 != 0) client.serve_until(sends);
        }
        client.serve_until(sends);
        EXPECT_EQ(sends.count(Errc::ok), count);
      });
}

}  // namespace
}  // namespace yonder::test
