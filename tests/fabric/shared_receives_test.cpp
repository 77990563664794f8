#include <map>

#include "fabric/node.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(SharedReceives, OneNode, on_every_transport());

constexpr std::uint64_t shared_tag = 55;

/// A new queue pair that sends to one that uses `shared`.
std::pair<QueuePair&, QueuePair&> feed(Node& node, const rdma::SharedReceiveQueue& shared) {
  rdma::QueuePairOptions options = node.options();
  QueuePair& sender = node.pair(options);
  options.shared_receives = &shared;
  QueuePair& receiver = node.pair(options);
  sender.connect_to(receiver.endpoint());
  receiver.connect_to(sender.endpoint());
  return {sender, receiver};
}

TEST_P(SharedReceives, ServeSeveralPairsWhoseSendsWaitForThem) {
  run([](Node& node) {
    constexpr std::uint32_t size = 70'000;
    constexpr std::size_t each = 4;
    rdma::SharedReceiveQueue shared(node.engine, node.domain, shared_tag, {.depth = 2, .list_length = 2});
    const MemoryRegion& into = node.region(2 * size);
    std::map<std::uint32_t, std::size_t> arrived;
    for (int i = 0; i < 3; ++i) {
      auto [sender, receiver] = feed(node, shared);
      const MemoryRegion& from = node.pattern(size + each, receiver.number() % 100);
      for (std::size_t j = 0; j < each; ++j) post_send(sender, {}, from.piece(j, size));
      EXPECT_EQ(try_receive(receiver, 0, into.piece(0, 8)), Errc::invalid_state);
    }
    const auto post = [&](std::uint64_t id) {
      const std::array pieces{into.piece(id * size, 100), into.piece(id * size + 100, size - 100)};
      EXPECT_EQ(shared.post_receive(std::array{rdma::ReceiveRequest{id, pieces}}).error, Errc::ok);
    };
    post(0);
    post(1);
    for (std::size_t i = 0; i < 3 * each; ++i) {
      const Completion got = node.next(node.receives);
      ASSERT_EQ(got.status, Errc::ok);
      EXPECT_TRUE(
          has_pattern(into.bytes().subspan(got.id * size, size), got.queue_pair % 100, arrived[got.queue_pair]++));
      post(got.id);
    }
    EXPECT_EQ(arrived.size(), 3U);
  });
}

TEST_P(SharedReceives, ReportLowWaterOnceForEachArming) {
  run([](Node& node) {
    rdma::SharedReceiveQueue shared(node.engine, node.domain, shared_tag, {.depth = 8});
    const Piece piece = node.region(page).piece(0, 8);
    QueuePair& sender = feed(node, shared).first;
    std::uint64_t taken = 0;
    const auto take = [&](int count) {
      for (int i = 0; i < count; ++i) {
        node.perform(sender, {}, piece);
        node.expect(node.receives, taken++);
      }
      node.serve_until([] { return true; });
    };
    for (std::uint64_t id = 0; id < 8; ++id) post_receive(shared, id, piece);
    shared.arm(6);
    take(2);
    EXPECT_TRUE(node.events.empty());
    take(1);
    EXPECT_EQ(node.next_event(EventType::low_water).tag, shared_tag);
    take(2);
    EXPECT_TRUE(node.events.empty());
    shared.arm(3);
    take(1);
    node.next_event(EventType::low_water);
    expect_error([&] { shared.arm(shared.limits().depth + 1); }, Errc::invalid_argument);
  });
}

TEST_P(SharedReceives, OutliveAPairThatStopsAndServeDatagramsAndLinks) {
  run([](Node& node) {
    rdma::SharedReceiveQueue shared(node.engine, node.domain, shared_tag);
    const MemoryRegion& memory = node.region(page);
    for (std::uint64_t id = 0; id < 2; ++id) post_receive(shared, id, memory.piece(0, 64));
    feed(node, shared).second.move_to(Move::error);
    node.expect_empty(node.receives);

    rdma::QueuePairOptions options = node.options(Type::datagram);
    options.shared_receives = &shared;
    QueuePair& datagrams = node.pair(options);
    datagrams.start();
    node.perform(datagrams, {.destination = node.destination(datagrams.endpoint())}, memory.piece(64, 8));
    EXPECT_EQ(node.expect(node.receives, 0).queue_pair, datagrams.number());

    const rdma::Listener listener(node.engine, node.transport, host_address(), 0);
    rdma::Link route(node.engine, node.transport, listener.address(), 0);
    node.next_event(EventType::route_resolved);
    QueuePair client(node.domain, std::move(route), node.sends, node.receives, 1);
    client.connect();
    QueuePair server(node.domain, std::move(node.next_event(EventType::connect_request).request.value()),
                     node.sends, node.receives, 2, {}, &shared);
    server.accept();
    node.next_event(EventType::established);
    node.next_event(EventType::established);
    node.perform(client, {.immediate = 9}, memory.piece(64, 8));
    const Completion got = node.expect(node.receives, 1);
    EXPECT_TRUE(got.queue_pair == server.number() && got.queue_pair != client.number() && got.immediate == 9);
  });
}

TEST_P(SharedReceives, RefuseWhatDoesNotFitOrBelong) {
  run([](Node& node) {
    rdma::SharedReceiveQueue shared(node.engine, node.domain, shared_tag, {.depth = 4});
    const std::vector<rdma::ReceiveRequest> list(shared.limits().depth + 1);
    const rdma::Posted posted = shared.post_receive(list);
    EXPECT_EQ(posted.count, list.size() - 1);
    EXPECT_EQ(posted.error, Errc::queue_full);
    expect_error([&] { return rdma::SharedReceiveQueue(node.engine, node.domain, 0, {.depth = 0}); },
                 Errc::invalid_argument);
    const rdma::SharedReceiveQueue foreign(node.engine, rdma::ProtectionDomain(node.device), 0);
    expect_error([&] { node.pair({.shared_receives = &foreign}); }, Errc::invalid_argument);
  });
}

}  // namespace
}  // namespace yonder::test
