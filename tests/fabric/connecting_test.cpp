#include <thread>

#include "fabric/node.hpp"
#include "support/resources.hpp"
#include "support/sockets.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(ByHand, OneNode, on_every_transport());
YONDER_TEST_GROUP(SoftByHand, OneNode, on_soft_device());

/// Has the first Send fail, and gives the error of the queue pair.
Error failure_of_first_send(Node& node, QueuePair& pair) {
  post_send(pair, {.id = 1}, node.region(page).piece(0, 8));
  const Completion completion = node.next(node.sends);
  const Error error = ending_of(node.next_event(EventType::disconnected).error);
  EXPECT_NE(completion.status, Errc::ok);
  EXPECT_EQ(completion.status, errc_of(error));
  EXPECT_TRUE(pair.status().state == Move::error);
  return error;
}

void expect_send_arrives(Node& node, QueuePair& from, QueuePair& to) {
  const MemoryRegion& into = node.region(page);
  post_receive(to, 7, into.piece(0, page));
  node.perform(from, {}, node.pattern(page, 3).piece(0, page));
  EXPECT_EQ(node.expect(node.receives, 7).queue_pair, to.number());
  EXPECT_TRUE(has_pattern(into.bytes(), 3));
}

TEST_P(ByHand, AFullMeshOfProcessesConnectsFromLinesOfText) {
  constexpr std::size_t count = 4;
  const auto step = [](std::size_t from, std::size_t to) {
    return std::to_string(from) + " to " + std::to_string(to);
  };
  std::vector<Role> roles;
  for (std::size_t own = 0; own < count; ++own) {
    roles.push_back({std::to_string(own), [=] {
                       Node node(GetParam().transport);
                       std::vector<QueuePair*> pairs;
                       for (std::size_t other = 0; other < count; ++other) {
                         pairs.push_back(&node.pair());
                         announce(step(own, other), pairs[other]->endpoint().to_string());
                       }
                       const MemoryRegion& into = node.region(count * page);
                       const MemoryRegion& from = node.pattern(page, own);
                       for (std::size_t other = 0; other < count; ++other) {
                         if (other == own) continue;
                         pairs[other]->connect_to(Endpoint::parse(sleep_until(step(other, own))));
                         post_receive(*pairs[other], other, into.piece(other * page, page));
                         post_send(*pairs[other], {}, from.piece(0, page));
                       }
                       for (std::size_t i = 1; i < count; ++i) {
                         node.expect(node.sends, 0);
                         const Completion received = node.next(node.receives);
                         EXPECT_TRUE(has_pattern(into.bytes().subspan(received.id * page, page), received.id));
                         EXPECT_EQ(pairs[received.id]->transport(), node.transport);
                       }
                       announce("done " + std::to_string(own));
                       for (std::size_t other = 0; other < count; ++other)
                         node.serve_until("done " + std::to_string(other));
                     }});
  }
  play(roles);
}

TEST_P(ByHand, ASendWaitsForAPeerThatConnectsLaterAndOnlyReceives) {
  run([](Node& node) {
    QueuePair& early = node.pair();
    QueuePair& late = node.pair();
    const MemoryRegion& into = node.region(page);
    early.connect_to(late.endpoint());
    post_send(early, {.id = 1}, node.pattern(page, 1).piece(0, page));
    for (int i = 0; i < 5; ++i) {
      node.expect_empty(node.sends);
      node.engine.wait(1ms);
    }
    late.move_to(Move::init);
    post_receive(late, 2, into.piece(0, page));
    late.move_to(Move::ready_to_receive, {.peer = early.endpoint()});
    node.expect(node.sends, 1);
    node.expect(node.receives, 2);
    EXPECT_TRUE(has_pattern(into.bytes(), 1));
  });
}

TEST_P(ByHand, ThePsnMayBeChosenOnlyAtTheLastMove) {
  run([](Node& node) {
    QueuePair& first = node.pair();
    QueuePair& second = node.pair();
    Endpoint promised = first.endpoint();
    promised.psn = rdma::max_number;
    second.connect_to(promised);
    first.move_to(Move::init);
    first.move_to(Move::ready_to_receive, {.peer = second.endpoint()});
    expect_send_arrives(node, second, first);
    first.move_to(Move::ready_to_send, {.psn = promised.psn});
    EXPECT_TRUE(first.endpoint() == promised);
    expect_send_arrives(node, first, second);
  });
}

TEST_P(ByHand, AWrongPsnIsNamed) {
  run([](Node& node) {
    rdma::QueuePairOptions options = node.options();
    options.psn = 0x500;
    QueuePair& sender = node.pair(options);
    QueuePair& receiver = node.pair();
    Endpoint mistyped = sender.endpoint();
    mistyped.psn = 0x400;
    receiver.connect_to(mistyped);
    post_receive(receiver, 0, node.region(page).piece(0, page));
    sender.connect_to(receiver.endpoint(), {.timeout = node.soft ? limit(10s) : 200ms});
    expect_mentions(failure_of_first_send(node, sender).what(),
                    node.soft ? "wrong PSN: it expects 000400, but this side starts at 000500" : "PSN");
    node.expect_empty(node.receives);
  });
}

TEST_P(ByHand, APeerThatNeverGetsReadyFailsTheFirstSendInTime) {
  run([](Node& node) {
    QueuePair& pair = node.pair();
    const Endpoint silent = node.pair().endpoint();
    pair.connect_to(silent, {.timeout = 100ms});
    const Clock::time_point start = Clock::now();
    const Error error = expect_error(failure_of_first_send(node, pair), {Errc::timed_out, Errc::peer_silent});
    expect_within(start, limit(3s));
    expect_mentions(error.what(), silent.to_string());
  });
}

TEST_P(ByHand, APeersEndShowsOnlyWhenThereIsSomethingToSend) {
  run([](Node& node) {
    auto [stays, leaves] = node.couple(node.options(), {.timeout = node.soft ? limit(10s) : 200ms});
    const MemoryRegion& memory = node.region(page);
    expect_send_arrives(node, leaves, stays);
    post_receive(stays, 5, memory.piece(0, page));
    const std::size_t before = open_descriptors();
    node.destroy(leaves);
    for (int i = 0; i < 5; ++i) {
      node.engine.wait(1ms);
      node.expect_empty(node.receives);
    }
    EXPECT_TRUE(stays.status().state == Move::ready_to_send && node.events.empty() && open_descriptors() <= before);
    post_send(stays, aimed_at(memory, Opcode::read, 6), memory.piece(8, 8));
    EXPECT_NE(node.next(node.sends).status, Errc::ok);
    expect_error(node.next_event(EventType::disconnected).error, {Errc::peer_lost, Errc::peer_silent});
    node.expect(node.receives, 5, Errc::flushed);
  });
}

TEST_P(ByHand, APairGivesItsPeerOnlyTheRightsThatItWasMovedWith) {
  run([](Node& node) {
    auto [first, second] = node.couple(node.options(), {.access = Access::read});
    const MemoryRegion& target = node.pattern(page, 1);
    const MemoryRegion& own = node.region(page);
    node.perform(first, aimed_at(target, Opcode::read), own.piece(0, page));
    EXPECT_TRUE(has_pattern(own.bytes(), 1));
    post_send(first, aimed_at(target, Opcode::write), own.piece(8, 8));
    EXPECT_NE(node.next(node.sends).status, Errc::ok);
    EXPECT_TRUE(has_pattern(target.bytes(), 1));
  });
}

TEST_P(SoftByHand, AMistypedEndpointIsNamedWithItsCause) {
  run([](Node& node) {
    const auto expect_cause = [&](const Endpoint& peer, std::string_view cause) {
      QueuePair& pair = node.pair();
      pair.connect_to(peer);
      const Error error = failure_of_first_send(node, pair);
      expect_mentions(error.what(), peer.to_string());
      expect_mentions(error.what(), cause);
    };
    const Endpoint taken = node.couple().first.endpoint();
    const File closed_port = tcp_bound();
    expect_cause(taken, "its peer is queue pair");
    expect_cause({0, taken.gid, taken.number | 0xff}, "no queue pair there has that number");
    expect_cause({0, taken.gid, std::uint32_t{port_of(closed_port)} << 8 | 1}, "nothing listens there");
    expect_cause(node.pair(Type::datagram).endpoint(), "no connected queue pair");

    QueuePair& reliable = node.pair();
    QueuePair& unreliable = node.pair(Type::unreliable);
    unreliable.connect_to(reliable.endpoint());
    reliable.connect_to(unreliable.endpoint());
    expect_mentions(failure_of_first_send(node, reliable).what(), "its type is unreliable");
    if (GetParam().transport != yonder::Transport::shm) return;
    QueuePair& lonely = node.pair();
    lonely.connect_to(lonely.endpoint());
    expect_mentions(failure_of_first_send(node, lonely).what(), "to itself");
  });
}

TEST_P(SoftByHand, ConnectingNeverWaitsForAStoppedPeer) {
  const Role peer{"peer", [] {
                    Node node(GetParam().transport);
                    QueuePair& pair = node.pair();
                    announce("peer's", pair.endpoint().to_string());
                    pair.connect_to(Endpoint::parse(sleep_until("ours")));
                    post_receive(pair, 1, node.region(page).piece(0, page));
                    node.expect(node.receives, 1);
                  }};
  const Role own{"own", [] {
                   Node node(GetParam().transport);
                   QueuePair& pair = node.pair();
                   const Endpoint theirs = Endpoint::parse(sleep_until("peer's"));
                   freeze("peer");
                   pair.connect_to(theirs);
                   post_send(pair, {}, node.region(page).piece(0, 8));
                   announce("ours", pair.endpoint().to_string());
                   thaw("peer");
                   node.expect(node.sends, 0);
                   node.serve_until("peer ended");
                 }};
  play({peer, own});
}

TEST_P(SoftByHand, ManyPairsThatConnectAtOnceGetOneConnectionEachAndLeaveNothing) {
  alone([] {
    // With no standby thread, both sides have asked before either hears the other.
    Node node(GetParam().transport, host_address(), {.standby = Standby::off});
    const Piece piece = node.region(page).piece(0, 8);
    const std::size_t before = open_descriptors();
    std::vector<QueuePair*> pairs;
    // More than one port has slots for.
    while (pairs.size() < 260) pairs.push_back(&node.pair());
    const std::size_t unconnected = open_descriptors();
    constexpr std::size_t couples = 20;
    for (std::size_t i = 0; i < couples; ++i) {
      QueuePair& first = *pairs[i];
      QueuePair& second = *pairs[i == 0 ? pairs.size() - 1 : i + couples];
      for (auto [from, to] : {std::pair{&first, &second}, {&second, &first}}) {
        from->connect_to(to->endpoint());
        post_receive(*from, 0, piece);
        post_send(*from, {}, piece);
      }
    }
    for (std::size_t i = 0; i < 2 * couples; ++i) node.expect(node.receives, 0);
    // An end has a socket, and on shm all share one descriptor of the peer's memory.
    node.serve_until([&] {
      return open_descriptors() == unconnected + 2 * couples + (node.transport == Transport::shm ? 1 : 0);
    });
    for (QueuePair* pair : pairs) node.destroy(*pair);
    node.serve_until([&] { return open_descriptors() == before; });
  });
}

TEST_P(SoftByHand, AGidOfZerosMeansThisHostAndShmIsPreferred) {
  run([](Node& node) {
    rdma::QueuePairOptions options = node.options();
    QueuePair& pinned = node.pair(options);
    options.transport.reset();
    QueuePair& open = node.pair(options);
    open.connect_to({0, {}, pinned.number(), pinned.endpoint().psn});
    pinned.connect_to(open.endpoint());
    expect_send_arrives(node, open, pinned);
    EXPECT_EQ(open.transport(), node.transport);

    auto [first, second] = node.couple(options);
    expect_send_arrives(node, first, second);
    EXPECT_EQ(first.transport(), Transport::shm);
  });
}

TEST_P(SoftByHand, APairKeepsItsNumberAndReceivesWhenItTakesALink) {
  run([](Node& node) {
    QueuePair& client = node.pair();
    QueuePair& server = node.pair();
    const std::uint32_t number = server.number();
    server.move_to(Move::init);
    post_receive(server, 1, node.region(page).piece(0, page));
    const rdma::Listener listener(node.engine, node.transport, host_address(), 0);
    client.take_link(rdma::Link(node.engine, node.transport, listener.address(), 0));
    client.connect();
    server.take_link(std::move(node.next_event(EventType::connect_request).request.value()));
    server.accept();
    node.next_event(EventType::established);
    node.next_event(EventType::established);
    node.perform(client, {}, node.region(page).piece(0, 8));
    EXPECT_EQ(node.expect(node.receives, 1).queue_pair, number);
    EXPECT_TRUE(client.status().state == Move::ready_to_send);
    expect_error([&] { client.move_to(Move::reset); }, Errc::invalid_state);
    client.move_to(Move::error);
    node.serve_until([&] { return server.status().state == Move::error; });
  });
}

TEST_P(SoftByHand, ThreadsOfASharedEngineConnectAndSendAtOnce) {
  alone([] {
    Node node(GetParam().transport, host_address(),
              {.threading = rdma::Threading::shared, .standby = Standby::always});
    const auto work = [&node] {
      rdma::CompletionQueue queue(node.engine, node.device, 16);
      const MemoryRegion memory(node.domain, page, Access::local_write);
      for (int round = 0; round < 10; ++round) {
        QueuePair first(node.domain, queue, queue, 0, node.options());
        QueuePair second(node.domain, queue, queue, 0, node.options());
        first.connect_to(second.endpoint());
        second.connect_to(first.endpoint());
        post_receive(second, 1, memory.piece(0, 8));
        post_send(first, {.signalled = false, .immediate = round}, memory.piece(8, 8));
        Completion received{};
        sleep_until([&] { return queue.poll({&received, 1}) == 1; });
        EXPECT_TRUE(received.status == Errc::ok && received.immediate == static_cast<std::uint32_t>(round));
      }
    };
    const std::array threads{std::jthread(work), std::jthread(work), std::jthread(work)};
  });
}

}  // namespace
}  // namespace yonder::test
