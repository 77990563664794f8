// An endless stream from one end leaves the other end its turn. The keepalive's reads need that turn too.
#include "support/parts.hpp"
#include "support/relay.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(EndlessStreams, Pair, with_each_memory(on_soft_device()));

constexpr std::size_t stream_piece = 16 * mib;

enum class Stream : std::uint8_t { write, read };

void read_and_write_against_a_stream(End& server) {
  server.peer = server.meet();
  server.offer(server.zeros(stream_piece));
  const Remote remote = server.offered();
  const Buffer there = server.zeros(remote.size());
  const Buffer back = server.zeros(remote.size());
  server.serve_until("streaming");
  for (std::size_t i = 0; i < 8; ++i) {
    fill_pattern(there.bytes(), i);
    server.peer.write(there, remote).wait();
    server.peer.read(back, remote).wait();
    EXPECT_TRUE(has_pattern(back.bytes(), i));
  }
  server.tell("served");
}

/// On iwarp a relay makes the link slower than either end, so that no queue ever runs empty.
void stream_until_served(End& client, Stream kind) {
  std::optional<Relay> relay;
  if (client.transport == Transport::iwarp) {
    relay.emplace(client.server_address());
    relay->to_server.delay = relay->to_client.delay = 1us;
  }
  client.peer = client.context.connect(relay ? relay->address() : client.server_address()).wait();
  const Remote remote = client.offered();
  client.offer(client.zeros(256 * kib));
  const Buffer buffer = client.zeros(stream_piece);
  Results stream;
  std::size_t started = 0;
  const auto top_up = [&] {
    for (; started < stream.ended() + 4; ++started) {
      stream.start(kind == Stream::write ? client.peer.write(buffer, remote) : client.peer.read(buffer, remote));
    }
  };
  top_up();
  client.tell("streaming");
  client.serve_until([&] {
    top_up();
    return announced("served") || !stream.failures().empty();
  });
  client.serve_until(stream);
  EXPECT_EQ(stream.count(Errc::ok), started);
}

TEST_P(EndlessStreams, OfWritesDoNotStarveTheirTarget) {
  run_unconnected(read_and_write_against_a_stream, [](End& client) { stream_until_served(client, Stream::write); });
}

TEST_P(EndlessStreams, OfReadsDoNotStarveTheirTarget) {
  run_unconnected(read_and_write_against_a_stream, [](End& client) { stream_until_served(client, Stream::read); });
}

}  // namespace
}  // namespace yonder::test
