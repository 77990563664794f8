// A listener whose connections share one receive queue.
#include "support/parts.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(SharedListeners, Pair, on_every_transport());

/// `few`, where running out of them is allowed.
std::uint32_t receives_for(const Variant& variant, std::uint32_t few) {
  return waits_for_receives(variant.transport) ? few : 128;
}

TEST_P(SharedListeners, ServeMoreConnectionsThanTheyHaveReceivesAndGetEachBack) {
  settings.server.shared_receives = receives_for(GetParam(), 4);
  run_unconnected(
      [](End& server) {
        echo_for_everyone(server);
        server.serve_until("client done");
      },
      [](End& client) {
        Connection lasting = client.meet();
        for (int round = 0; round < 3; ++round) {
          std::vector<Connection> peers;
          for (int i = 0; i < 6; ++i) peers.push_back(client.meet());
          for (Connection& peer : peers) expect_echoes(client, peer, 2);
          // These leave with their messages unanswered.
          for (Connection& peer : peers) peer.send("last").wait();
        }
        expect_echoes(client, lasting, 4);
      });
}

TEST_P(SharedListeners, CostNoReceiveMemoryForAFurtherConnection) {
  settings.server.shared_receives = 32;
  run_unconnected(
      [](End& server) {
        const Connection first = server.meet();
        const std::uint64_t with_one = server.domain.pool_statistics().bytes_in_use;
        server.tell("measured");
        const Connection second = server.meet();
        EXPECT_LE(server.domain.pool_statistics().bytes_in_use - with_one, 8 * kib);
        EXPECT_GE(with_one, 64 * kib);
        server.tell("compared");
        server.serve_until("connected");
      },
      [](End& client) {
        const Connection first = client.meet();
        client.serve_until("measured");
        const Connection second = client.meet();
        client.tell("connected");
        client.serve_until("compared");
      });
}

TEST_P(SharedListeners, AreNotStarvedByAManagedConnectionThatNobodyReads) {
  static constexpr std::size_t count = 16;
  settings.server.shared_receives = receives_for(GetParam(), 2);
  run(
      [](End& server) {
        server.context.spawn(echo(server.meet()));
        server.serve_until("echoed");
        for (std::size_t i = 0; i < count; ++i) {
          const Message message = server.peer.receive().wait();
          EXPECT_EQ(message.size(), 100 * i);
          EXPECT_TRUE(has_pattern(message, i));
        }
        expect_error(server.peer.receive(), Errc::closed);
      },
      [](End& client) {
        Connection other = client.meet();
        for (std::size_t i = 0; i < count; ++i) client.peer.send(client.pattern(100 * i, i)).wait();
        expect_echoes(client, other, 4);
        client.peer.close().wait();
        client.tell("echoed");
      });
}

// siw gives the new queue pair the number of the old.
TEST_P(SharedListeners, HearAClientThatCameInTheSameTurnAsAnotherLeft) {
  settings.server.shared_receives = 16;
  run(
      [](End& server) {
        announce("away");
        sleep_until("connecting");
        Connection second = server.meet();
        EXPECT_EQ(second.receive().wait().text(), "second");
        EXPECT_EQ(server.peer.receive().wait().text(), "first");
        server.tell("heard");
      },
      [](End& client) {
        client.serve_until("away");
        client.peer.send("first").wait();
        client.peer.close().wait();
        client.context.sleep(50ms).then([](const Result<>&) { announce("connecting"); });
        Connection second = client.meet();
        second.send("second").wait();
        client.serve_until("heard");
      });
}

// Only on shm can a close succeed while its messages still wait for receives.
YONDER_TEST_GROUP(SharedMemoryListeners, Pair, on({Transport::shm}));

TEST_P(SharedMemoryListeners, GetEveryMessageOfAPeerThatHasClosedThoughTheyReplyToIt) {
  static constexpr std::size_t count = 200;
  settings.server.shared_receives = 2;
  run(
      [](End& server) {
        server.stay_away_until("closed");
        Results replies;
        for (std::size_t i = 0; i < count; ++i) {
          EXPECT_EQ(server.peer.receive().wait().text(), std::to_string(i));
          replies.start(server.peer.send("too late"));
        }
        expect_error(server.peer.receive(), Errc::closed);
      },
      [](End& client) {
        for (std::size_t i = 0; i < count; ++i) client.peer.send(std::to_string(i)).wait();
        client.peer.close().wait();
        client.tell("closed");
      });
}

TEST_P(SharedMemoryListeners, GetNoMessageTwiceThoughTheyPostToAConnectionThatHasFailed) {
  settings.server.shared_receives = 16;
  settings.context.standby = Standby::off;
  run(
      [](End& server) {
        const Remote remote = server.offered();
        const Buffer word = server.zeros(8);
        server.serve_until("revoked");
        announce("away");
        sleep_until("sent");
        Results posted;
        posted.start(server.peer.write(word, remote));
        posted.start(server.peer.send("after the failure"));
        server.serve_until(posted);
        expect_error(posted[0], Errc::remote_access);
        int copies = 0;
        while (server.peer.receive().result()) ++copies;
        EXPECT_LE(copies, 1);
      },
      [](End& client) {
        client.offer(client.zeros(8)).revoke().wait();
        client.tell("revoked");
        client.serve_until("away");
        client.peer.send("once").wait();
        client.tell("sent");
      });
}

TEST_P(SharedListeners, GiveAPlainConnectionAllThatCameBeforeItsEnd) {
  static constexpr std::size_t count = 100;
  const auto size_of = [](std::size_t number) { return number % 10 == 0 ? 20 * kib : number; };
  settings.both({.mode = Mode::plain, .receive_size = 20 * kib});
  settings.server.shared_receives = 128;
  run(
      [&](End& server) {
        server.stay_away_until("sent");
        server.peer.closed().wait();
        for (std::size_t i = 0; i < count; ++i) {
          const Message message = server.peer.receive().wait();
          EXPECT_EQ(message.size(), size_of(i));
          EXPECT_TRUE(has_pattern(message, i));
        }
        expect_error(server.peer.receive(), Errc::closed);
      },
      [&](End& client) {
        const Buffer room = client.zeros(20 * kib);
        for (std::size_t i = 0; i < count; ++i) {
          fill_pattern(room.bytes().first(size_of(i)), i);
          client.peer.send(room.slice(0, size_of(i))).wait();
        }
        client.tell("sent");
        client.peer.close().wait();
      });
}

}  // namespace
}  // namespace yonder::test
