// A peer is not trusted: a damaged stream, or damaged shared memory, harms that connection alone.
#include "support/parts.hpp"
#include "support/relay.hpp"
#include "support/resources.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(DamagedStreams, Pair, with_each_memory(on({Transport::iwarp})));
YONDER_TEST_GROUP(DamagedMemory, Pair, on({Transport::shm}));

YONDER_TEST_GROUP(Announcements, Pair, on_every_transport());

constexpr std::size_t piece = 24;
/// More than a receive holds, with the options below.
constexpr std::size_t fetched = 100;
constexpr ConnectionOptions small_receives{.receive_size = 64};

/// A slice between two guards, which nothing may change.
struct Guarded {
  Guarded(End& end, std::size_t size) : whole(end.zeros(size + 2 * page)), inside(whole.slice(page, size)) {}
  void expect_intact() const {
    EXPECT_TRUE(is_zero(whole.bytes().first(page)));
    EXPECT_TRUE(is_zero(whole.bytes().last(page)));
  }

  Buffer whole;
  Buffer inside;
};

Task<> offer_and_echo(Connection peer, Buffer memory) {
  const Result<Grant> grant = co_await peer.grant(memory, all_rights).as_result();
  if (!grant) co_return;
  const Result<> sent = co_await peer.send(grant->remote().encode()).as_result();
  if (sent) co_await echo(std::move(peer));
}

Task<> offer_to_everyone(End& server, Buffer memory) {
  for (;;) server.context.spawn(offer_and_echo(co_await server.listener->accept(), memory));
}

void serve_guarded_memory(End& server) {
  const Guarded memory(server, piece + 8);
  server.context.spawn(offer_to_everyone(server, memory.inside));
  server.serve_until("client done");
  memory.expect_intact();
  EXPECT_LT(server.domain.pool_statistics().bytes_total, 256 * mib);
}

/// Uses every kind of frame once, and says whether all the bytes were right.
Task<bool> converse(End& client, std::string address, Buffer local, std::size_t seed) {
  Connection& peer = client.peer;
  peer = co_await client.context.connect(address, client.settings.client);
  const Remote remote = Remote::decode(co_await peer.receive());
  const Buffer part = local.slice(0, piece);
  fill_pattern(part.bytes(), seed);
  co_await peer.write(part, remote, part.bytes());
  const Message notice = co_await peer.receive();
  fill_with(part.bytes(), 0);
  co_await peer.read(part, remote);
  bool right = has_pattern(part.bytes(), seed) && notice.size() == piece && has_pattern(notice, seed);
  const std::uint64_t word = co_await peer.fetch_add(remote, 1);
  right = right && word == word_at(part.bytes());
  fill_pattern(local.bytes(), seed);
  co_await peer.send(local);
  fill_with(local.bytes(), 0);
  const std::size_t size = co_await peer.receive_into(local);
  co_await peer.close();
  co_return right&& size == fetched&& has_pattern(local.bytes(), seed);
}

enum class Ending : std::uint8_t { right, wrong, failed };

Task<> note_ending(Task<bool> conversation, std::optional<Ending>& ending) {
  try {
    ending = co_await conversation ? Ending::right : Ending::wrong;
  } catch (const Error&) {
    ending = Ending::failed;
  }
}

/// Damage to a length can leave both ends waiting for more, which only the keepalive would end. To save that time,
/// a stream that has stalled for `patience` is cut.
Ending converse_through(End& client, Relay& relay, const Guarded& local, std::chrono::milliseconds patience) {
  static std::size_t seed = 0;
  std::optional<Ending> ending;
  client.context.spawn(note_ending(converse(client, relay.address(), local.inside, ++seed), ending));
  const auto deadline = Clock::now() + patience;
  client.serve_until([&] { return ending || Clock::now() > deadline; });
  relay.cut();
  client.serve_until([&] { return ending.has_value(); });
  client.peer = {};
  local.expect_intact();
  return *ending;
}

/// Damages one conversation after another, at places all along each direction, beside a connection that must last.
std::map<Ending, std::size_t> damage_everywhere(End& client, FunctionView<void(Relay::Flow&, std::size_t)> damage) {
  const std::string address = client.server_address();
  Connection bystander = client.meet();
  bystander.receive().wait();
  const Guarded local(client, fetched);
  Relay unharmed(address);
  EXPECT_EQ(converse_through(client, unharmed, local, limit(10s)), Ending::right);

  std::map<Ending, std::size_t> endings;
  const std::size_t stride = full_size() ? 1 : 5000 / scaled(1000);
  for (const auto flow : {&Relay::to_server, &Relay::to_client}) {
    const std::size_t length = (unharmed.*flow).passed;
    for (std::size_t at = static_cast<std::size_t>(getpid()) % stride; at < length; at += stride) {
      SCOPED_TRACE("byte " + std::to_string(at) +
                   (flow == &Relay::to_server ? " to the server" : " to the client"));
      Relay relay(address);
      damage(relay.*flow, at);
      ++endings[converse_through(client, relay, local, limit(30ms))];
    }
  }
  expect_echoes(client, bystander, 10);
  return endings;
}

void flip_bits(Relay::Flow& flow, std::size_t at) {
  flow.corruption = static_cast<std::uint8_t>(at % 3 == 0 ? 0xff : 1 << (at % 8));
  flow.corrupt_at = at;
}

TEST_P(DamagedStreams, WithoutChecksumsChangeNothingOutsideAGrant) {
  settings.both(small_receives);
  run_unconnected(serve_guarded_memory,
                  [](End& client) { EXPECT_GT(damage_everywhere(client, flip_bits)[Ending::failed], 0U); });
}

TEST_P(DamagedStreams, WithChecksumsNeverGiveWrongBytes) {
  settings.both(small_receives);
  settings.client.tuning.crc = settings.server.connection.tuning.crc = true;
  run_unconnected(serve_guarded_memory, [](End& client) {
    auto endings = damage_everywhere(client, flip_bits);
    EXPECT_EQ(endings[Ending::wrong], 0U);
    EXPECT_GT(endings[Ending::failed], endings[Ending::right]);
  });
}

TEST_P(DamagedStreams, ThatAreCutAnywhereNeverGiveWrongBytes) {
  settings.both(small_receives);
  run_unconnected(serve_guarded_memory, [](End& client) {
    auto endings = damage_everywhere(client, [](Relay::Flow& flow, std::size_t at) { flow.cut_at = at; });
    EXPECT_EQ(endings[Ending::wrong], 0U);
    EXPECT_GT(endings[Ending::failed], endings[Ending::right]);
  });
}

TEST_P(DamagedStreams, ThatAreOnlyRecutAndDelayedWork) {
  settings.both(small_receives);
  run_unconnected(serve_guarded_memory, [](End& client) {
    const Guarded local(client, fetched);
    for (const std::size_t largest : {1, 7, 50}) {
      client.settings.client.tuning.crc = largest != 50;
      Relay relay(client.server_address());
      for (Relay::Flow* const flow : {&relay.to_server, &relay.to_client}) {
        flow->largest_piece = largest;
        flow->delay = largest * 20us;
      }
      EXPECT_EQ(converse_through(client, relay, local, limit(20s)), Ending::right) << "in pieces up to " << largest;
    }
  });
}

/// Overwrites words of all the memory that this process shares, most of them near the start of a mapping.
__attribute__((no_sanitize("address", "thread"))) void scribble(std::mt19937_64& random, std::size_t words) {
  for (const std::span<std::byte> mapping : shared_mappings()) {
    auto* const start = reinterpret_cast<volatile std::uint64_t*>(mapping.data());
    for (std::size_t i = 0; i < words; ++i) {
      const std::size_t reach = std::min(mapping.size() / 8, std::size_t{16} << (random() % 14));
      start[random() % reach] = random() >> (random() % 64);
    }
  }
}

Task<> use_until_it_fails(Connection peer, Buffer local, std::optional<std::size_t>& cycles) {
  try {
    const Remote remote = Remote::decode(co_await peer.receive());
    for (;; ++*cycles) {
      co_await peer.send(local.slice(0, 200)).within(limit(5s));
      co_await peer.write(local, remote).within(limit(5s));
      Batch lent = peer.batch();
      for (int i = 0; i < 32; ++i) lent.send(local.slice(0, 8 * kib));
      co_await lent.post().within(limit(5s));
      co_await peer.read(local, remote).within(limit(5s));
    }
  } catch (const Error&) {
    cycles.reset();
  }
}

// Both ends see the damage, and so both are under test. Each round has new domains, since the pool is shared too.
TEST_P(DamagedMemory, ThatIsSharedCrashesAndHangsNeitherEnd) {
  alone([this] {
    std::size_t broken = 0;
    for (std::size_t round = 0; round < scaled(100); ++round) {
      std::mt19937_64 random(round);
      std::optional<std::size_t> cycles = 0;  // Of every kind of transfer. It is unset once one has failed.
      End server(settings, Transport::shm, round % 2 == 0 ? Memory::pool : Memory::adopted);
      End client(settings, Transport::shm, round % 4 < 2 ? Memory::pool : Memory::adopted);
      server.listener = server.context.listen(address_on(Transport::shm));
      server.context.spawn(offer_to_everyone(server, server.zeros(large_message)));
      const Buffer local = client.zeros(large_message);
      client.context.connect(server.listener->address()).then([&](Result<Connection> peer) {
        client.context.spawn(use_until_it_fails(std::move(peer.value()), local, cycles));
      });
      const auto turn_both = [&] {
        const auto start = Clock::now();
        server.context.poll();
        client.context.poll();
        expect_within(start, limit(1s));
      };
      while (cycles == 0U) turn_both();
      ASSERT_TRUE(cycles) << "the traffic failed before any damage";
      for (std::size_t turn = 0; turn < 40; ++turn) {
        if (turn % 4 == 0) scribble(random, 1 + round * 100 / scaled(100));
        turn_both();
      }
      broken += cycles ? 0 : 1;
    }
    EXPECT_GT(broken, 0U) << "the damage never reached the traffic";
  });
}

// A plain connection speaks the managed protocol by hand, as docs/protocols.md describes it.
TEST_P(Announcements, OfAHugeMessageEndThatConnectionAloneAndTakeNoMemory) {
  static constexpr std::array<std::uint8_t, 24> greeting{0x79, 0xd0, 1, 0, 0, 16, 8, 0, 0, 0, 0, 1};
  static constexpr std::array<std::uint8_t, 24> offer_of_a_terabyte{1, 0, 0, 0, 0, 0,    0, 0, 0, 0,
                                                                    0, 0, 0, 0, 0, 0xff, 0, 0, 0, 0};
  settings.server.connection.keepalive = 0ms;
  run(
      [](End& server) {
        Connection liar = server.meet();
        const std::uint64_t before = server.domain.pool_statistics().bytes_total;
        server.tell("accepted");
        expect_error(liar.receive(), Errc::protocol);
        EXPECT_LE(server.domain.pool_statistics().bytes_total, before);
        server.expect_working();
      },
      [](End& client) {
        // The server reads this word for a sign of life.
        const Grant heartbeat = client.domain.share(client.zeros(8), Access::read).wait();
        auto hello = greeting;
        const std::vector<std::byte> remote = heartbeat.remote().encode();
        std::memcpy(&hello[13], &remote[3], 7);
        std::memcpy(&hello[20], &remote[client.transport == Transport::verbs ? 22 : 18], 4);
        const ConnectionOptions options{.mode = Mode::plain, .private_data = std::as_bytes(std::span(hello))};
        Connection liar = client.context.connect(client.server_address(), options).wait();
        client.serve_until("accepted");
        static_cast<void>(liar.send(std::as_bytes(std::span(offer_of_a_terabyte))).result());
        client.expect_working();
      });
}

}  // namespace
}  // namespace yonder::test
