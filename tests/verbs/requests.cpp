// What a device's quirks must not show.
#include <thread>

#include "loopback.hpp"
#include "support/allocations.hpp"
#include "verbs/device.hpp"
#include "verbs/verbs.hpp"

namespace yonder::test {
namespace {

SendRequest to_server(const Loopback& loop, std::uint64_t id, Opcode opcode, std::span<const Piece> local) {
  return {.id = id,
          .opcode = opcode,
          .remote_key = loop.server.memory.remote_key(),
          .remote_address = loop.server.memory.address(),
          .local = local};
}

void read_scattered(Loopback& loop) {
  fill_pattern(loop.server.memory.bytes().first(page), 2);
  const rdma::MemoryRegion sink(loop.domain, page, Access::local_write);
  const std::array pieces{sink.piece(3000, 100), Piece{1, 0, 99}, sink.piece(1000, 7), sink.piece(0, 900)};
  loop.client.post(to_server(loop, 5, Opcode::read, pieces));
  EXPECT_EQ(loop.expect_completion(loop.client, 5).opcode, Opcode::read);
  EXPECT_TRUE(has_pattern(sink.bytes().subspan(3000, 100), 2));
  EXPECT_TRUE(has_pattern(sink.bytes().subspan(1000, 7), 2, 100));
  EXPECT_TRUE(has_pattern(sink.bytes().first(900), 2, 107));
  EXPECT_TRUE(is_zero(sink.bytes().subspan(1007, 1993)));
}

TEST(Lab, AReadScattersAndIgnoresEmptyPieces) { connected(read_scattered); }

TEST(Lab, AWriteIsPlacedWhenItOrALaterSignalledSendCompletes) {
  connected([](Loopback& loop) {
    const auto target = loop.server.memory.bytes().first(512 * kib);
    const Piece all = loop.client.memory.piece(0, 512 * kib);
    for (const bool with_send : {false, true}) {
      fill_pattern(loop.client.memory.bytes().first(512 * kib), with_send ? 3 : 4);
      std::array chain{to_server(loop, 1, Opcode::write, {&all, 1}), SendRequest{.id = 2}};
      chain[0].signalled = !with_send;
      loop.server.post_receive(9, 0, 0);
      EXPECT_EQ(loop.client.pair->post_send(std::span(chain).first(with_send ? 2 : 1)).error, Errc::ok);
      const Completion done = loop.expect_completion(loop.client, with_send ? 2 : 1);
      EXPECT_NE(peek(target, target.size() - 1), 0);
      EXPECT_EQ(done.opcode, with_send ? Opcode::send : Opcode::write);
      EXPECT_TRUE(has_pattern(target, with_send ? 3 : 4));
      fill_with(target, 0);
    }
  });
}

TEST(Lab, ASendAndAnEmptyReadCompleteBehindALongRead) {
  connected([](Loopback& loop) {
    const Piece all = loop.client.memory.piece(0, mib);
    std::array chain{to_server(loop, 1, Opcode::read, {&all, 1}), SendRequest{.id = 2},
                     to_server(loop, 3, Opcode::read, {})};
    chain[2].fenced = true;
    loop.server.post_receive(9, 0, 0);
    EXPECT_EQ(loop.client.pair->post_send(chain).count, 3U);
    for (const std::uint64_t id : {1, 2, 3}) loop.expect_completion(loop.client, id);
  });
}

TEST(Lab, ALongChainFillsTheQueueExactlyAndReportsOnlyItsTail) {
  connected([](Loopback& loop) {
    const Piece byte = loop.client.memory.piece(0, 1);
    std::vector chain(257, to_server(loop, 0, Opcode::write, {&byte, 1}));
    for (std::size_t i = 0; i < chain.size(); ++i) {
      chain[i].id = i;
      chain[i].signalled = i == 255;
      chain[i].remote_address += i;
    }
    const rdma::Posted posted = loop.client.pair->post_send(chain);
    EXPECT_EQ(posted.count, 256U);
    EXPECT_EQ(posted.error, Errc::queue_full);
    loop.expect_completion(loop.client, 255);
    EXPECT_TRUE(is_filled_with(loop.server.memory.bytes().first(256), peek(loop.client.memory.bytes(), 0)));
    EXPECT_EQ(peek(loop.server.memory.bytes(), 256), 0);
  });
}

TEST(Lab, TheSteadyStateAllocatesNothing) {
  connected([](Loopback& loop) {
    const std::array pieces{loop.client.memory.piece(0, 8), loop.client.memory.piece(64, 8)};
    const std::size_t before = allocations();
    for (const Opcode opcode : {Opcode::send, Opcode::write, Opcode::read}) {
      loop.server.post_receive(9, 0, 16);
      loop.client.post(to_server(loop, 1, opcode, pieces));
      loop.expect_completion(loop.client, 1);
    }
    EXPECT_EQ(allocations(), before);
  });
}

TEST(Lab, WhatIsPostedBeforeAndAfterAStopIsFlushedInOrder) {
  connected([](Loopback& loop) {
    loop.client.post_receive(1, 0, 8);
    loop.client.pair->disconnect();
    loop.client.post_receive(2, 0, 8);
    loop.client.post({.id = 3, .signalled = false});
    loop.client.post({.id = 4});
    for (const std::uint64_t id : {1, 2, 3, 4}) loop.expect_completion(loop.client, id, Errc::flushed);
  });
}

TEST(Lab, APieceOutsideItsRegionFailsAsLocalAccessAndStopsTheQueuePair) {
  connected([](Loopback& loop) {
    const Piece beyond = loop.client.memory.piece(mib - 4, 4096);
    loop.client.post(to_server(loop, 1, Opcode::write, {&beyond, 1}));
    loop.expect_completion(loop.client, 1, Errc::local_access);
    const Error error = expect_error(loop.expect_event(1, EventType::disconnected).error, Errc::local_access);
    expect_mentions(error.what(), rdma::Device::verbs().front().attributes().name);
    loop.expect_event(2, EventType::disconnected);
  });
}

TEST(Lab, DestroyingAQueuePairLeavesItsCompletionQueueToOthers) {
  connected([](Loopback& loop) {
    for (std::uint64_t id = 0; id < 100; ++id) loop.client.post_receive(id, 0, 8);
    loop.client.pair.reset();
    loop.expect_event(2, EventType::disconnected);
    loop.connect();
    EXPECT_EQ(loop.write_with(loop.server.memory.remote_key(), 0, 8), Errc::ok);
  });
}

TEST(Lab, ASharedEngineTakesPostsFromOneThreadWhileAnotherSleepsOnIt) {
  const auto body = [](Loopback& loop) {
    const Piece word = loop.client.memory.piece(0, 8);
    std::jthread poster([&] {
      for (std::uint64_t id = 0; id < 200; ++id) loop.client.post(to_server(loop, id, Opcode::write, {&word, 1}));
    });
    for (std::uint64_t id = 0; id < 200; ++id) loop.expect_completion(loop.client, id);
    poster = std::jthread([&] { loop.client.pair->disconnect(); });
    loop.expect_event(1, EventType::disconnected);
  };
  connected(body, {.engine = {.threading = rdma::Threading::shared}});
}

TEST(LabSiw, WhereASinkNeedsRemoteWriteItGetsARegistrationForTheLengthOfTheRead) {
  alone([] {
    const auto device = std::static_pointer_cast<verbs::Device>(verbs::devices().front());
    device->traits.writable_sinks = true;
    Loopback loop;
    loop.connect();
    read_scattered(loop);

    // This Read cannot end, as its response is held up.
    shell("ip link set lo down");
    const std::array pieces{loop.client.memory.piece(0, 111), loop.client.memory.piece(page, 222)};
    loop.client.post(to_server(loop, 6, Opcode::read, pieces));
    shell("rdma resource show mr | grep -q 'mrlen 111 ' && rdma resource show mr | grep -q 'mrlen 222 '");
    shell("ip link set lo up");
    loop.expect_completion(loop.client, 6);
    shell("! rdma resource show mr | grep -E 'mrlen (111|222) '");
  });
}

TEST(LabSiw, AtomicsAreRefusedAndLeaveTheQueuePairWorking) {
  connected([](Loopback& loop) {
    EXPECT_FALSE(loop.domain.capabilities().atomics);
    const Piece word = loop.client.memory.piece(0, 8);
    const SendRequest add = to_server(loop, 1, Opcode::fetch_add, {&word, 1});
    EXPECT_EQ(loop.client.pair->post_send({&add, 1}).error, Errc::unsupported);
    EXPECT_EQ(loop.write_with(loop.server.memory.remote_key(), 0, 8), Errc::ok);
  });
}

}  // namespace
}  // namespace yonder::test
