// A slow link is not a dead one. Each transfer here takes longer than the keepalive.
#include "support/network.hpp"
#include "support/parts.hpp"
#include "support/relay.hpp"

namespace yonder::test {
namespace {

class ShapedPair : public Pair {
 protected:
  static constexpr unsigned kilobits_per_second = 4000;
  static std::size_t bytes_in(std::chrono::milliseconds time) {
    return static_cast<std::size_t>(time.count()) * kilobits_per_second / 8;
  }

  void run_shaped(const std::function<void(End&)>& server, const std::function<void(End&)>& client) {
    settings.both({.keepalive = keepalive});
    const Role serving = role("server", [&](End& end) {
      end.listen();
      end.peer = end.meet();
      server(end);
      end.serve_until("client ended");
    });
    const Role calling = role("client", [&](End& end) {
      end.peer = end.meet();
      client(end);
    });
    play({{"server",
           [&] {
             enter_private_network();
             shape_loopback(kilobits_per_second);
             serving.body();
           }},
          {"client", [&] {
             join_network_of("server");
             calling.body();
           }}});
  }

  /// Long enough for a process to be off its core for a second.
  const std::chrono::milliseconds keepalive = 2 * short_keepalive();
  const std::size_t size = bytes_in(keepalive * 3 / 2);
};

YONDER_TEST_GROUP(SlowLinks, ShapedPair, on({Transport::iwarp}));

TEST_P(SlowLinks, CarryALongWriteAndALongRead) {
  run_shaped(
      [&](End& server) {
        server.offer(server.zeros(size));
        server.expect_working();
      },
      [&](End& client) {
        const Remote remote = client.offered();
        const Buffer source = client.pattern(size, 1);
        const Buffer copy = client.zeros(size);
        expect_success(client.peer.write(source, remote));
        expect_success(client.peer.read(copy, remote));
        EXPECT_TRUE(std::ranges::equal(source.bytes(), copy.bytes()));
        client.expect_working();
      });
}

TEST_P(SlowLinks, LetAMessageLandAfterTheDeadlineOfItsReceive) {
  run_shaped(
      [&](End& server) {
        Results send;
        send.start(server.peer.send(server.pattern(size, 1)));
        server.serve_until(send);
        expect_success(send[0]);
      },
      [&](End& client) {
        const Buffer room = client.zeros(size);
        Result<std::size_t> received;
        do {
          received = client.peer.receive_into(room).within(100ms).result();
        } while (!received && received.error().scope() == Scope::operation);
        expect_success(received);
        expect_success(client.peer.close());
      });
}

TEST_P(SlowLinks, LetThePeerFinishItsTransferWhenThisEndCloses) {
  run_shaped(
      [&](End& server) {
        server.offer(server.zeros(size));
        server.serve_until("writing");
        expect_success(server.peer.close());
      },
      [&](End& client) {
        const Remote remote = client.offered();
        // Several, so that the close gets through between them.
        Results writes;
        const Buffer source = client.zeros(size / 16);
        for (int i = 0; i < 32; ++i) writes.start(client.peer.write(source, remote));
        client.tell("writing");
        client.serve_until(writes);
        EXPECT_EQ(writes.count(Errc::ok), 32U);
      });
}

TEST_P(SlowLinks, DoNotHideAFrozenPeer) {
  run_shaped([&](End& server) { server.offer(server.zeros(64 * mib)); },
             [&](End& client) {
               const Remote remote = client.offered();
               freeze("server");
               expect_error(client.peer.write(client.zeros(64 * mib), remote), Errc::peer_silent);
               thaw("server");
             });
}

TEST_P(SlowLinks, MayBeBehindAProxyThatAcknowledgesEverythingAtOnce) {
  // The receiver shows that it lives once a second.
  settings.both({.keepalive = 3s});
  run_unconnected(
      [&](End& server) {
        server.peer = server.meet();
        server.offer(server.zeros(32 * kib));
        server.expect_working();
      },
      [&](End& client) {
        Relay relay(client.server_address());
        client.peer = client.context.connect(relay.address(), settings.client).wait();
        const Remote remote = client.offered();
        relay.to_server.largest_piece = 256;
        relay.to_server.delay = 20ms;
        expect_success(client.peer.write(client.zeros(32 * kib), remote));
        client.expect_working();
        expect_success(client.peer.close());
      });
}

}  // namespace
}  // namespace yonder::test
