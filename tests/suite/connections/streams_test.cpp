// Long runs of messages, which take other ways than single ones do.
#include <random>

#include "support/parts.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Streams, Pair, with_each_memory(on_every_transport()));
YONDER_TEST_GROUP(SoftStreams, Pair, on_soft_device());

/// The sizes of each batch's messages. Most batches keep to one kind: tiny, around a cell, or worth lending.
std::vector<std::vector<std::size_t>> draw_batches() {
  static constexpr std::array<std::array<std::size_t, 2>, 5> kinds{
      {{1, 12}, {40, 48}, {2047, 2049}, {4000, 8192}, {1, 9000}}};
  std::mt19937 random(7);
  std::vector<std::vector<std::size_t>> batches(5 + scaled(25));
  for (std::size_t i = 0; i < batches.size(); ++i) {
    const auto [least, most] = kinds[i % kinds.size()];
    batches[i].resize(1 + random() % 300);
    for (std::size_t& size : batches[i]) size = least + random() % (most - least + 1);
  }
  return batches;
}

TEST_P(Streams, OfBatchesArriveWholeAndInOrderThoughEachBufferIsReusedAtOnce) {
  const auto batches = draw_batches();
  run(
      [&](End& server) {
        const Buffer room = server.zeros(9000);
        for (std::size_t seed = 0; seed < batches.size(); ++seed) {
          for (std::size_t i = 0; i < batches[seed].size(); ++i) {
            const Message owned = seed % 2 == 0 ? server.peer.receive().wait() : Message();
            const Bytes bytes =
                seed % 2 == 0 ? owned : Bytes(room.bytes()).first(server.peer.receive_into(room).wait());
            ASSERT_EQ(bytes.size(), batches[seed][i]) << "message " << i << " of batch " << seed;
            ASSERT_TRUE(has_pattern(bytes, seed, i)) << "message " << i << " of batch " << seed;
          }
        }
      },
      [&](End& client) {
        const Buffer source = client.zeros(9300);
        for (std::size_t seed = 0; seed < batches.size(); ++seed) {
          fill_pattern(source.bytes(), seed);
          Batch batch = client.peer.batch();
          for (std::size_t i = 0; i < batches[seed].size(); ++i) batch.send(source.slice(i, batches[seed][i]));
          batch.post().wait();
        }
      });
}

TEST_P(SoftStreams, ThatWereSentAreAllThereAfterAClose) {
  static constexpr std::size_t count = 200;
  static constexpr std::size_t size = 2 * kib;
  run(
      [](End& server) {
        server.serve_until("closed");
        for (std::size_t i = 0; i < count; ++i) ASSERT_TRUE(has_pattern(server.peer.receive().wait(), 1, i));
        expect_error(server.peer.receive().result(), Errc::closed);
      },
      [](End& client) {
        const Buffer source = client.pattern(size + count, 1);
        Batch batch = client.peer.batch();
        for (std::size_t i = 0; i < count; ++i) batch.send(source.slice(i, size));
        batch.post().wait();
        fill_with(source.bytes(), 0);
        client.peer.close().wait();
        client.tell("closed");
      });
}

// On shm the messages are still in the sender's pool when it dies.
TEST_P(SoftStreams, OfASenderThatDiesGiveOnlyWholeMessagesInOrder) {
  static constexpr std::size_t size = 4 * kib;
  play({role("server",
             [](End& server) {
               server.listen();
               server.peer = server.meet();
               for (std::size_t i = 0;; ++i) {
                 if (i == 300) kill_role("client");
                 const Result<Message> message = server.peer.receive().result();
                 ASSERT_TRUE(message || i >= 300) << message.error().what();
                 if (!message) return;
                 ASSERT_EQ(message->size(), size);
                 ASSERT_TRUE(has_pattern(*message, i / 100, i % 100));
               }
             }),
        role("client", [](End& client) {
          client.peer = client.meet();
          const Buffer source = client.zeros(size + 100);
          for (std::size_t seed = 0;; ++seed) {
            fill_pattern(source.bytes(), seed);
            Batch batch = client.peer.batch();
            for (std::size_t i = 0; i < 100; ++i) batch.send(source.slice(i, size));
            batch.post().wait();
          }
        })});
}

Task<> exchange_until(Connection& peer, const bool& enough) {
  while (!enough) {
    co_await peer.send("again");
    co_await peer.receive();
  }
}

Task<> write_and_sleep(End& end, Connection& other, Remote remote, bool& done) {
  co_await other.write(end.pattern(remote.size(), 1), remote);
  co_await end.context.sleep(1ms);
  done = true;
}

TEST_P(SoftStreams, OfQuickAnswersLeaveTurnsForTimersAndOtherConnections) {
  run(
      [](End& server) {
        Connection other = server.meet();
        const Buffer memory = server.zeros(8 * mib, Memory::adopted);
        const Grant grant = other.grant(memory, Access::write).wait();
        other.send(grant.remote().encode()).wait();
        server.context.run(echo(std::move(server.peer)));
        EXPECT_TRUE(has_pattern(memory.bytes(), 1));
      },
      [](End& client) {
        Connection other = client.meet();
        const Remote remote = Remote::decode(other.receive().wait());
        bool done = false;
        client.context.run(
            when_all(exchange_until(client.peer, done), write_and_sleep(client, other, remote, done)));
        client.peer.close().wait();
      });
}

}  // namespace
}  // namespace yonder::test
