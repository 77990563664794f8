// Finished means finished, revoked means revoked, and each operation has one result that means what it says.
#include "support/parts.hpp"
#include "support/relay.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(FinishedBehindARelay, Pair, with_each_memory(on({Transport::iwarp})));
YONDER_TEST_GROUP(Finished, Pair, with_each_memory(on_soft_device()));
YONDER_TEST_GROUP(Revoked, Pair, with_every_pairing(on_every_transport()));
YONDER_TEST_GROUP(OneResult, Pair, with_each_memory(on_every_transport()));
YONDER_TEST_GROUP(Success, Pair, on_soft_device());

constexpr std::uint8_t refill = 0xee;

/// Does what a program does after an operation has ended: gives a pool buffer back, takes another, and fills it.
Buffer reuse(End& end, Buffer buffer) {
  if (const std::size_t size = buffer.size(); end.memory == Memory::pool) {
    buffer = {};
    buffer = end.zeros(size);
  }
  fill_with(buffer.bytes(), refill);
  return buffer;
}

void read_through_a_relay(End& client, FunctionView<void(Operation<>&)> end_early) {
  Relay relay(client.server_address());
  client.peer = client.context.connect(relay.address()).wait();
  const Remote remote = client.offered().slice(0, 100'000);
  Buffer buffer = client.zeros(remote.size());
  // The first half of the response gets through.
  const std::size_t start = relay.to_client.passed;
  relay.to_client.hold(remote.size() / 2);
  Operation<> read = client.peer.read(buffer, remote);
  end_early(read);
  buffer = reuse(client, std::move(buffer));
  relay.to_client.release();
  client.serve_until(
      [&] { return client.peer.state() != State::connected || relay.to_client.passed > start + remote.size(); });
  client.context.sleep(20ms).wait();
  EXPECT_TRUE(is_filled_with(buffer.bytes(), refill));
}

void meet_and_offer(End& server) {
  server.peer = server.meet();
  offer_adopted(server);
}

TEST_P(FinishedBehindARelay, AReadThatTimedOutTakesNoLateResponse) {
  run_unconnected(meet_and_offer, [](End& client) {
    read_through_a_relay(client,
                         [](Operation<>& read) { expect_error(std::move(read).within(100ms), Errc::timed_out); });
  });
}

TEST_P(FinishedBehindARelay, AnAbandonedReadNeverLandsInReusedMemory) {
  run_unconnected(meet_and_offer, [](End& client) {
    read_through_a_relay(client, [&client](Operation<>& read) { abandon(client, std::move(read)); });
    EXPECT_EQ(client.peer.state(), client.memory == Memory::pool ? State::connected : State::error);
  });
}

TEST_P(FinishedBehindARelay, AReceiveWhoseMessageStallsStopsTheConnectionAfterItsGrace) {
  settings.both(holding_nothing);
  run_unconnected(
      [](End& server) {
        server.peer = server.meet();
        server.serve_until("receiving");
        EXPECT_FALSE(server.peer.send(server.pattern(mib, 1)).result());
      },
      [](End& client) {
        Relay relay(client.server_address());
        client.peer = client.context.connect(relay.address(), holding_nothing).wait();
        Buffer buffer = client.zeros(mib);
        relay.to_client.hold(mib / 2);
        const auto start = Clock::now();
        auto receive = client.peer.receive_into(buffer).within(limit(500ms));
        client.tell("receiving");
        expect_error(std::move(receive), Errc::timed_out);
        EXPECT_GE(Clock::now() - start, limit(500ms) + 500ms);
        buffer = reuse(client, std::move(buffer));
        relay.to_client.release();
        client.serve_until("server done");
        EXPECT_EQ(client.peer.state(), State::error);
        EXPECT_TRUE(is_filled_with(buffer.bytes(), refill));
      });
}

TEST_P(Finished, AReadThatTimedOutTakesNothingFromATargetFrozenInMidCopy) {
  run(
      [](End& server) {
        offer_adopted(server);
        server.expect_broken();
      },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer buffer = client.zeros(mib);
        Results read;
        // So much that the target is copying for as long as it runs.
        read.start(client.peer.read(std::vector(20'000, Range{buffer, remote})).within(200ms));
        while (peek(buffer.bytes(), 0) == 0 && !read.all_ended()) client.context.poll();
        freeze("server");
        client.serve_until(read);
        expect_error(read[0], Errc::timed_out);
        fill_with(buffer.bytes(), refill);
        thaw("server");
        client.serve_until("server done");
        EXPECT_TRUE(is_filled_with(buffer.bytes(), refill));
      });
}

std::size_t stream_size() { return std::bit_floor(scaled(full_size() ? 256 * mib : 16 * mib)); }

void write_until_refused(End& client) {
  const Remote remote = client.offered();
  const Buffer source = client.pattern(remote.size(), 1);
  Result<> result;
  while (result) result = client.peer.write(source, remote).result();
  expect_access_refused(client.transport, result.error());
}

/// Offers memory to such a client, and returns once it is in the middle of a write.
Buffer offer_to_a_stream(End& server) {
  Buffer memory = server.zeros(stream_size());
  server.offer(memory);
  while (peek(memory.bytes(), memory.size() / 4) == 0) server.context.poll();
  return memory;
}

void expect_refill_to_last(End& server, const Buffer& memory) {
  server.expect_broken();
  server.serve_until("client done");
  EXPECT_TRUE(is_filled_with(memory.bytes(), refill));
}

TEST_P(Revoked, MemoryNeverChangesAgainThoughThePeerWasInMidStream) {
  run(
      [](End& server) {
        const Buffer memory = offer_to_a_stream(server);
        server.grants[0].revoke().wait();
        // From the end, so as to be ahead of a copy that goes on.
        fill_with(memory.bytes().last(memory.size() / 2), refill);
        fill_with(memory.bytes().first(memory.size() / 2), refill);
        expect_refill_to_last(server, memory);
      },
      write_until_refused);
}

TEST_P(Revoked, MemoryIsSafeOrKeptAsideWhileThePeerIsFrozenInMidCopy) {
  run(
      [](End& server) {
        Buffer memory = offer_to_a_stream(server);
        freeze("client");
        const Result<> revoked = server.grants[0].revoke().within(limit(100ms)).result();
        if (revoked) {
          fill_with(memory.bytes(), refill);
        } else {
          expect_error(revoked, Errc::timed_out);
          EXPECT_EQ(server.transport, Transport::shm);
          server.grants.clear();
          memory = reuse(server, std::move(memory));
        }
        thaw("client");
        expect_refill_to_last(server, memory);
        memory = {};
        server.serve_until([&] { return server.domain.pool_statistics().bytes_in_use < stream_size(); });
      },
      write_until_refused);
}

TEST_P(Revoked, AtTheSecondTryOnceTheFrozenPeerIsDead) {
  run(
      [](End& server) {
        offer_to_a_stream(server);
        freeze("client");
        expect_error(server.grants[0].revoke().within(10ms), {Errc::ok, Errc::timed_out});
        kill_role("client");
        expect_success(server.grants[0].revoke().within(limit(1s)));
      },
      write_until_refused);
}

TEST_P(OneResult, IsTheCauseForTheFirstFailureAndAFlushForTheRest) {
  static constexpr std::size_t bad = 5;
  settings.both({.send_depth = 8});
  run(
      [](End& server) {
        const Buffer memory = server.zeros(100 * kib);
        server.offer(memory);
        server.expect_broken();
        EXPECT_TRUE(has_pattern(memory.bytes().first(bad * kib), 1));
        EXPECT_TRUE(is_zero(memory.bytes().subspan(bad * kib)));
      },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer source = client.pattern(100 * kib, 1);
        Results writes;
        for (std::size_t i = 0; i < 100; ++i) {
          const Remote to(remote.address() + i * kib, kib, remote.key() ^ (i == bad ? 0x55U : 0U));
          writes.start(client.peer.write(source.slice(i * kib, kib), to));
        }
        client.serve_until(writes);
        const Error cause = client.expect_broken();
        expect_access_refused(client.transport, cause);
        if (reports_remote_errors(client.transport)) {
          EXPECT_EQ(writes.count(Errc::remote_access), 1U);
        }
        // The writes before the bad one took effect, so none of them may invite a retry.
        for (std::size_t i = 0; i < bad; ++i) {
          EXPECT_TRUE(errc_of(writes[i]) == Errc::ok || writes[i].outcome() == Outcome::unknown) << i;
        }
        EXPECT_NE(errc_of(writes[bad]), Errc::ok);
        for (std::size_t i = bad + 1; i < 100 && !HasFailure(); ++i) {
          expect_mentions(expect_error(writes[i], Errc::flushed).what(), cause.what());
        }
        EXPECT_EQ(writes[99].outcome(), Outcome::not_started);
      });
}

TEST_P(Success, OfAWriteWaitsUntilAFrozenTargetHasTheBytes) {
  run(offer_adopted, [](End& client) {
    const Remote remote = client.offered();
    freeze("server");
    Results write;
    write.start(client.peer.write(client.zeros(8), remote));
    client.context.sleep(50ms).wait();
    EXPECT_EQ(write.ended(), 0U);
    kill_role("server");
    client.serve_until(write);
    EXPECT_EQ(expect_error(write[0], Errc::peer_lost).outcome(), Outcome::unknown);
  });
}

}  // namespace
}  // namespace yonder::test
