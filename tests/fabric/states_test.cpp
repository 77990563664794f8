#include <random>

#include "fabric/node.hpp"
#include "yonder/rdma/native.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(States, OneNode, on_every_transport());

constexpr std::array every_type{Type::reliable, Type::unreliable, Type::datagram};

TEST_P(States, APairTellsWhatItIs) {
  run([](Node& node) {
    for (const Type type : every_type) {
      rdma::QueuePairOptions options = node.options(type);
      options.psn = 0x12'3456;
      options.limits = {.send_depth = 10, .receive_depth = 20, .send_list_length = 3, .receive_list_length = 2};
      QueuePair& pair = node.pair(options);
      const Endpoint other = node.pair(type).endpoint();
      EXPECT_TRUE(pair.status().state == Move::reset && !pair.status().peer);
      type == Type::datagram ? pair.start() : pair.connect_to(other);

      const rdma::QueuePairStatus status = pair.status();
      EXPECT_TRUE(status.type == type && status.state == Move::ready_to_send);
      EXPECT_EQ(status.local.number, pair.number());
      EXPECT_NE(status.local.number, other.number);
      EXPECT_EQ(status.local.psn, 0x12'3456U);
      EXPECT_EQ(status.local.gid.address().host(), host_address().host());
      EXPECT_TRUE(status.peer == (type == Type::datagram ? std::nullopt : std::optional(other)));
      EXPECT_GE(status.mtu, 256U);
      const rdma::QueueLimits& granted = pair.limits();
      EXPECT_TRUE(granted.send_depth >= 10 && granted.receive_depth >= 20 && granted.send_list_length >= 3 &&
                  granted.receive_list_length >= 2);
      EXPECT_EQ(rdma::native_handle(pair) == nullptr, node.soft);
    }
  });
}

TEST_P(States, RandomMovesSucceedOnlyIfLegalAndAreElseRefusedByName) {
  run([](Node& node) {
    // From each state, to reset, init, ready to receive, ready to send and error.
    constexpr std::array<std::string_view, 5> legal{"yy--y", "yyy-y", "y--yy", "y--yy", "y---y"};
    std::mt19937 random(2);
    for (const Type type : every_type) {
      QueuePair& pair = node.pair(type);
      const Endpoint own = pair.endpoint();
      rdma::MoveOptions options;
      if (type != Type::datagram) options.peer = node.pair(type).endpoint();
      std::size_t from = 0;
      for (std::size_t i = 0; i < scaled(400); ++i) {
        const std::size_t to = random() % 2 == 0 ? (from + 1) % 5 : random() % 5;
        const auto move = [&] { pair.move_to(static_cast<Move>(to), options); };
        if (legal[from][to] == 'y') {
          expect_success(move);
          from = to;
        } else {
          const std::string names = "from " + std::string(to_string(static_cast<Move>(from))) + " to " +
                                    std::string(to_string(static_cast<Move>(to)));
          expect_mentions(expect_error(move, Errc::invalid_state).what(), names);
        }
        ASSERT_TRUE(pair.status().state == static_cast<Move>(from) && pair.endpoint() == own) << "move " << i;
      }
    }
  });
}

TEST_P(States, PostsWaitForTheirStateAndErrorFlushesThem) {
  run([](Node& node) {
    const Piece piece = node.region(page).piece(0, 8);
    QueuePair& pair = node.pair();
    EXPECT_EQ(try_receive(pair, 1, piece), Errc::invalid_state);
    pair.move_to(Move::init);
    post_receive(pair, 2, piece);
    pair.move_to(Move::ready_to_receive, {.peer = node.pair().endpoint()});
    EXPECT_EQ(try_send(pair, {}, piece), Errc::invalid_state);
    expect_mentions(pair.explain({}, Errc::invalid_state).what(), "its state is ready to receive");
    pair.move_to(Move::ready_to_send);
    post_send(pair, {.id = 3}, piece);

    pair.move_to(Move::error);
    EXPECT_EQ(node.expect(node.receives, 2, Errc::flushed).queue_pair, pair.number());
    node.expect(node.sends, 3, Errc::flushed);
    EXPECT_EQ(node.next_event(EventType::disconnected).tag, first_pair_tag);
    node.perform(pair, {.id = 4}, piece, Errc::flushed);
  });
}

TEST_P(States, ResetForgetsWhatIsPostedAndAllowsAnotherConnection) {
  run([](Node& node) {
    const MemoryRegion& from = node.pattern(page, 1);
    auto [first, second] = node.couple();
    for (std::uint32_t round = 0; round < 4; ++round) {
      const MemoryRegion& into = node.region(page);
      post_receive(second, round, into.piece(0, page));
      post_receive(second, 99, into.piece(0, page));
      node.perform(first, {}, from.piece(0, page));
      node.expect(node.receives, round);
      EXPECT_TRUE(has_pattern(into.bytes(), 1));

      // In odd rounds the first side asks again while the second is still in the old connection.
      first.move_to(Move::reset);
      if (round % 2 == 0) second.move_to(Move::reset);
      first.connect_to(second.endpoint());
      node.engine.wait(1ms);
      node.expect_empty(node.receives);
      second.move_to(Move::reset);
      second.connect_to(first.endpoint());
    }
  });
}

TEST_P(States, BadArgumentsAreRefusedAndChangeNothing) {
  run([](Node& node) {
    const auto refused = [](const auto& call, std::string_view words, Errc code = Errc::invalid_argument) {
      expect_mentions(expect_error(call, code).what(), words);
    };
    QueuePair& pair = node.pair();
    const Endpoint peer = node.pair().endpoint();
    refused([&] { pair.start(); }, "needs the peer's endpoint");
    refused([&] { pair.connect_to({0, peer.gid, 1 << 24, 0}); }, "24 bits");
    refused([&] { pair.connect_to(peer, {.psn = 1 << 24}); }, "24 bits");
    refused([&] { pair.connect_to({0, {{0xff, 2}}, 5, 0}); }, "multicast");
    refused([&] { pair.connect(); }, "no link", Errc::invalid_state);
    refused([&] { pair.attach({0, {{0xff, 2}}}); }, "datagram", Errc::invalid_state);
    refused([&] { node.pair(Type::datagram).connect_to(peer); }, "no peer");
    EXPECT_TRUE(pair.status().state == Move::reset);
    pair.connect_to(peer);
    refused([&] { pair.connect_to(peer); }, "reset first", Errc::invalid_state);

    refused([&] { node.pair({.limits = {.send_depth = 0}}); }, "send_depth");
    refused([&] { node.pair({.path = {.port = 9}}); }, "9");
    refused([&] { node.pair({.path = {.gid_index = 9999}}); }, "9999");
    refused([&] { node.pair({.path = {.source_path_bits = 127}}); }, "bits");
    refused([&] { node.pair({.transport = node.soft ? Transport::verbs : Transport::shm}); }, "transport");
  });
}

}  // namespace
}  // namespace yonder::test
