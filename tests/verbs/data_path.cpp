// The way of the connection tier's steps through a queue pair.
#include "connection/protocol/managed.hpp"
#include "loopback.hpp"
#include "rdma/internals.hpp"
#include "yonder/context.hpp"

namespace yonder::test {
namespace {

using device::Step;

device::DataPath& path_of(Side& side) { return *rdma::Internals::state(*side.pair)->data_path(); }

Step step_of(const Loopback& loop, Opcode opcode, std::size_t size) {
  Step step{};
  step.opcode = opcode;
  step.flags.registered = true;
  step.local_key = loop.client.memory.local_key();
  step.data = loop.client.memory.bytes().data();
  step.size = size;
  step.remote_key = loop.server.memory.remote_key();
  step.remote_address = loop.server.memory.address();
  return step;
}

Step prefixed_send(const Loopback& loop, std::size_t size) {
  Step step = step_of(loop, Opcode::send, size);
  step.flags.prefixed = true;
  step.prefix = 0x0101'0101;
  return step;
}

TEST(Lab, OnlyOneInSoManyPrefixedSendsReports) {
  connected([](Loopback& loop) {
    for (std::uint64_t id = 0; id < 128; ++id) loop.server.post_receive(id, id * 64, 64);
    for (std::uint64_t id = 0; id < 128; ++id) {
      const Step step = prefixed_send(loop, id % 9);
      ASSERT_EQ(path_of(loop.client).submit({&step, 1}, id).posted, 1U);
    }
    for (std::uint64_t id = 0; id < 128; ++id) {
      EXPECT_EQ(loop.expect_completion(loop.server, id).length, 4 + id % 9);
      EXPECT_TRUE(is_filled_with(loop.server.memory.bytes().subspan(id * 64, 4), 1));
      EXPECT_TRUE(has_pattern(loop.server.memory.bytes().subspan(id * 64 + 4, id % 9), 1));
    }
    for (const std::uint64_t id : {63, 127}) loop.expect_completion(loop.client, id);
  });
}

TEST(Lab, ARunOfStepsReportsEvery256KibAndOnTheLastThatNeedsItWithIdsThatWrap) {
  connected([](Loopback& loop) {
    std::vector steps(5, step_of(loop, Opcode::write, 128 * kib));
    steps.push_back(prefixed_send(loop, 8));
    loop.server.post_receive(9, mib - 64, 64);
    constexpr std::uint64_t tag = std::uint64_t{5} << device::DataPath::counted_bits;
    constexpr std::uint64_t last = tag + (1U << device::DataPath::counted_bits) - 1;
    EXPECT_EQ(path_of(loop.client).submit(steps, last - 1).posted, 6U);
    for (const std::uint64_t id : {last, tag + 1, tag + 2}) loop.expect_completion(loop.client, id);
    EXPECT_TRUE(has_pattern(loop.server.memory.bytes().first(64 * kib), 1));
  });
}

TEST(Lab, ARunStopsAtAStepThatNeedsRegisteredMemory) {
  connected([](Loopback& loop) {
    Step inlined = step_of(loop, Opcode::write, 8);
    Step read = step_of(loop, Opcode::read, 8);
    inlined.flags.registered = read.flags.registered = false;
    device::DataPath& path = path_of(loop.client);
    for (const Step& stopping : {read, prefixed_send(loop, path.inline_size - 3)}) {
      EXPECT_EQ(path.submit({&stopping, 1}, 1).posted, 0U);
      EXPECT_EQ(path.submit(std::array{inlined, stopping, inlined}, 1).posted, 1U);
      loop.expect_completion(loop.client, 1);
    }
  });
}

TEST(Lab, AStepThatReadsFromAPeerThatTakesNoReadsFailsAndLaterOnesAreFlushed) {
  alone([] {
    Loopback loop;
    rdma::QueuePair& pair = loop.client.pair.emplace(loop.domain, loop.resolve(loop.options.address),
                                                     loop.client.queue, loop.client.queue, loop.client.tag);
    pair.connect({.reads_in_flight = 0});
    loop.accept(std::move(loop.expect_event(Loopback::listener_tag, EventType::connect_request).request).value());
    const std::array steps{step_of(loop, Opcode::read, 8), step_of(loop, Opcode::write, 8)};
    EXPECT_EQ(path_of(loop.client).submit(steps, 1).posted, 2U);
    EXPECT_EQ(path_of(loop.client).submit(std::span(steps).first(1), 3).posted, 1U);
    loop.expect_completion(loop.client, 1, Errc::unsupported);
    for (const std::uint64_t id : {2, 3}) loop.expect_completion(loop.client, id, Errc::flushed);
    expect_error(loop.expect_event(1, EventType::disconnected).error, Errc::unsupported);
  });
}

Task<> send_counting(Connection& peer, std::uint64_t count) {
  for (std::uint64_t number = 0; number < count; ++number) co_await peer.send(std::as_bytes(std::span(&number, 1)));
}

// The server gives credits but posts no receive, so its device acknowledges nothing until the loop is over.
TEST(LabRxe, ALoopOfAwaitedSmallSendsHasManyInFlight) {
  alone([] {
    constexpr std::uint64_t count = 100;
    // The longest pause between retries, which would otherwise take all of the guest's time.
    Loopback loop({.listen = {.tuning = {.rnr_timer = 0}}});
    Side& server = loop.server;
    Context context;
    Connection peer;
    context.connect(address_on(Transport::verbs, loop.options.address.port), {.keepalive = {}})
        .then([&](Result<Connection> made) { peer = std::move(made.value()); });
    while (!loop.has_events()) context.poll();
    server.pair.emplace(loop.domain, *loop.event_of(Loopback::listener_tag).request, server.queue, server.queue,
                        server.tag);
    const detail::managed::Greeting terms{.device = 1,
                                          .window = 128,
                                          .receive_size = 64,
                                          .max_message_size = 64,
                                          .heartbeat_address = server.memory.address(),
                                          .heartbeat_key = server.memory.remote_key()};
    server.pair->accept({.private_data = terms.encode()});
    while (!peer) context.poll();
    loop.expect_event(server.tag, EventType::established);

    context.run(send_counting(peer, count));

    for (std::uint64_t id = 0; id < count; ++id) server.post_receive(id, id * 16, 16);
    for (std::uint64_t id = 0; id < count; ++id) {
      EXPECT_EQ(loop.expect_completion(server, id).length, 12U);
      EXPECT_EQ(std::memcmp(&server.memory.bytes()[id * 16 + 4], &id, 8), 0);
    }
  });
}

}  // namespace
}  // namespace yonder::test
