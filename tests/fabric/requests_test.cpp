#include <random>

#include "fabric/node.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Requests, OneNode, on_every_transport());
YONDER_TEST_GROUP(SoftRequests, OneNode, on_soft_device());

TEST_P(Requests, AReliablePairReadsAndDoesAtomicsAndAFenceWaitsForThem) {
  run([](Node& node) {
    auto [first, second] = node.couple();
    const auto size = static_cast<std::uint32_t>(scaled(mib));
    // The caller's own memory, which the soft device reads in steps on either wire.
    const Mapping own_memory(size);
    fill_pattern(own_memory.bytes(), 1);
    const MemoryRegion source(node.domain, own_memory.bytes(), Access::read);
    const MemoryRegion& middle = node.region(size);
    const MemoryRegion& end = node.region(size);
    post_receive(second, 3, end.piece(0, size));
    post_send(first, aimed_at(source, Opcode::read, 1), middle.piece(0, size));
    post_send(first, {.id = 2, .fenced = true}, middle.piece(0, size));
    node.expect(node.sends, 1);
    node.expect(node.sends, 2);
    node.expect(node.receives, 3);
    EXPECT_TRUE(has_pattern(end.bytes(), 1));

    set_word(end.bytes(), 40);
    rdma::SendRequest add = aimed_at(end, Opcode::fetch_add);
    add.operand = 2;
    node.perform(first, add, middle.piece(0, 8));
    EXPECT_EQ(word_at(middle.bytes()), 40U);
    EXPECT_EQ(word_at(end.bytes()), 42U);
  });
}

TEST_P(Requests, AnyMixOfSendsWritesAndImmediateDataArrivesInOrder) {
  run([](Node& node) {
    std::mt19937 random(3);
    for (const Type type : {Type::reliable, Type::unreliable}) {
      auto [first, second] = node.couple(type);
      // rxe loses what overruns its socket, which only a reliable pair makes good.
      const std::uint32_t largest = node.soft ? 300'000 : 3000;
      const std::array<std::uint32_t, 6> sizes{0, 1, 40, 1025, largest / 7, largest};
      constexpr std::uint32_t count = 36;
      const MemoryRegion& from = node.pattern(largest + count, 5);
      const MemoryRegion& inbox = node.region(std::size_t{count} * largest);
      const MemoryRegion& target = node.region(std::size_t{count} * largest);
      std::vector<rdma::SendRequest> requests;
      std::vector<Piece> pieces(count);
      for (std::uint32_t i = 0; i < count; ++i) {
        pieces[i] = from.piece(i, sizes[i % sizes.size()]);
        rdma::SendRequest& request =
            requests.emplace_back(aimed_at(target, i / 6 % 2 == 0 ? Opcode::send : Opcode::write, i));
        request.remote_address += std::size_t{i} * largest;
        request.local = {&pieces[i], 1};
        request.solicited = random() % 2 == 0;
        if (i < 24) request.immediate = i == 0 ? 0 : static_cast<std::uint32_t>(random());
      }
      std::ranges::shuffle(requests, random);
      const auto takes_receive = [](const auto& request) {
        return request.immediate || request.opcode == Opcode::send;
      };
      for (const rdma::SendRequest& request : requests) {
        if (takes_receive(request)) post_receive(second, request.id, inbox.piece(request.id * largest, largest));
      }
      post_receive(second, count, {});
      ASSERT_EQ(first.post_send(requests).count, count);
      post_send(first, {.id = count}, {});

      for (const rdma::SendRequest& request : requests) {
        node.expect(node.sends, request.id);
        if (!takes_receive(request)) continue;
        const Completion got = node.expect(node.receives, request.id);
        EXPECT_EQ(got.opcode, request.opcode == Opcode::send ? Opcode::receive : Opcode::notice);
        EXPECT_EQ(got.length, request.local[0].length);
        EXPECT_EQ(got.has_immediate ? std::optional(got.immediate) : std::nullopt, request.immediate);
      }
      node.expect(node.sends, count);
      node.expect(node.receives, count);
      for (const rdma::SendRequest& request : requests) {
        const auto part = [&](const MemoryRegion& region) {
          return region.bytes().subspan(request.id * largest, request.local[0].length);
        };
        const bool send = request.opcode == Opcode::send;
        EXPECT_TRUE(has_pattern(part(send ? inbox : target), 5, request.id)) << request.id;
        EXPECT_TRUE(is_zero(part(send ? target : inbox))) << request.id;
      }
    }
  });
}

TEST_P(Requests, AWriteWithImmediateDataWaitsForAReceive) {
  run([](Node& node) {
    auto [first, second] = node.couple();
    const MemoryRegion& target = node.region(page);
    rdma::SendRequest write = aimed_at(target, Opcode::write, 1);
    write.immediate = 0x0102'0304;
    post_send(first, write, node.pattern(page, 1).piece(0, page));
    for (int i = 0; i < 5; ++i) {
      node.engine.wait(1ms);
      node.expect_empty(node.sends);
    }
    post_receive(second, 2, {});
    EXPECT_EQ(node.expect(node.receives, 2).immediate, 0x0102'0304U);
    EXPECT_TRUE(has_pattern(target.bytes(), 1));
    node.expect(node.sends, 1);
  });
}

TEST_P(Requests, OnlyASolicitedMessageWakesAQueueThatIsArmedForOne) {
  run([](Node& node) {
    const MemoryRegion& memory = node.region(page);
    for (const Type type : {Type::reliable, Type::unreliable, Type::datagram}) {
      rdma::CompletionChannel channel(node.engine, node.device);
      rdma::CompletionQueue queue(node.engine, node.device, 16, &channel, 77);
      QueuePair receiver(node.domain, node.sends, queue, 0, node.options(type));
      QueuePair& sender = node.pair(type);
      const bool datagram = type == Type::datagram;
      datagram ? sender.start() : sender.connect_to(receiver.endpoint());
      datagram ? receiver.start() : receiver.connect_to(sender.endpoint());
      const auto wakes = [&](rdma::SendRequest request) {
        if (datagram) request.destination = node.destination(receiver.endpoint());
        post_receive(receiver, 1, memory.piece(0, 64));
        node.perform(sender, request, memory.piece(64, 8));
        Completion received{};
        node.serve_until([&] { return queue.poll({&received, 1}) == 1; });
        return channel.wait(request.solicited ? limit(10s) : 0ms) == 77U;
      };
      queue.arm_solicited();
      EXPECT_FALSE(wakes({}));
      EXPECT_FALSE(wakes({.immediate = 1}));
      EXPECT_TRUE(wakes({.solicited = true}));
      queue.arm_solicited();
      rdma::SendRequest marked = aimed_at(memory, datagram ? Opcode::send : Opcode::write);
      marked.solicited = true;
      marked.immediate = 1;
      EXPECT_TRUE(wakes(marked));
    }
  });
}

TEST_P(Requests, AListStopsAtTheRequestThatItsTypeDoesNotAllow) {
  run([](Node& node) {
    auto [first, second] = node.couple(Type::unreliable);
    const MemoryRegion& memory = node.region(page);
    const Piece piece = memory.piece(8, 8);
    for (const Opcode opcode : {Opcode::read, Opcode::fetch_add, Opcode::compare_swap}) {
      std::array list{aimed_at(memory, Opcode::write, 1), aimed_at(memory, opcode, 2),
                      aimed_at(memory, Opcode::write, 3)};
      for (rdma::SendRequest& request : list) request.local = {&piece, 1};
      const rdma::Posted posted = first.post_send(list);
      EXPECT_EQ(posted.count, 1U);
      EXPECT_EQ(posted.error, Errc::invalid_argument);
      expect_mentions(first.explain(list[1], posted.error).what(), "request 2");
      node.expect(node.sends, 1);
    }
    rdma::SendRequest read = aimed_at(memory, Opcode::read);
    read.immediate = 1;
    EXPECT_EQ(try_send(node.couple().first, read, piece), Errc::invalid_argument);
    node.expect_empty(node.sends);
  });
}

TEST_P(Requests, AnUnreliablePairGoesOnWhenItsPeerHasGone) {
  run([](Node& node) {
    auto [stays, leaves] = node.couple(Type::unreliable);
    const Piece piece = node.region(page).piece(0, 8);
    post_receive(leaves, 1, piece);
    node.perform(stays, {}, piece);
    node.expect(node.receives, 1);
    node.destroy(leaves);
    do {
      node.perform(stays, {}, piece);
    } while (node.soft && stays.status().drops.unsent == 0 && !HasFailure());
    EXPECT_TRUE(stays.status().state == Move::ready_to_send);
  });
}

TEST_P(SoftRequests, AnUnreliablePairDropsAndCountsWhatFindsNoReceive) {
  run([](Node& node) {
    auto [first, second] = node.couple(Type::unreliable);
    constexpr std::uint32_t size = 600'000;
    const MemoryRegion& from = node.pattern(size, 1);
    const MemoryRegion& into = node.region(size);
    rdma::SendRequest write = aimed_at(node.region(page), Opcode::write);
    write.immediate = 1;
    node.perform(first, {}, from.piece(0, 8));
    node.perform(first, write, from.piece(0, 8));
    node.perform(first, {.solicited = true, .immediate = 2}, from.piece(0, size));
    node.serve_until([&pair = second] { return pair.status().drops.no_receive == 3; });

    post_receive(second, 1, into.piece(0, size));
    node.perform(first, {}, from.piece(0, size));
    const Completion received = node.expect(node.receives, 1);
    EXPECT_TRUE(received.length == size && !received.has_immediate && received.opcode == Opcode::receive);
    EXPECT_TRUE(has_pattern(into.bytes(), 1));
  });
}

TEST_P(SoftRequests, AConfirmedSendFailsAtItsSender) {
  run([](Node& node) {
    rdma::QueuePairOptions options = node.options();
    options.confirm_sends = true;
    const MemoryRegion& memory = node.region(page);
    for (const std::optional<std::uint32_t> immediate : {std::optional<std::uint32_t>(), {1}}) {
      for (const Errc status : {Errc::receiver_not_ready, Errc::message_too_large}) {
        QueuePair& sender = node.pair(options);
        QueuePair& receiver = node.pair(options);
        receiver.connect_to(sender.endpoint(), {.tuning = {.receive_wait = 5ms}});
        post_receive(receiver, 0, memory.piece(0, 64));
        if (status == Errc::message_too_large) post_receive(receiver, 0, memory.piece(0, 8));
        sender.connect_to(receiver.endpoint());
        for (std::uint64_t id = 1; id <= 3; ++id)
          post_send(sender, {.id = id, .immediate = immediate}, memory.piece(64, 64));
        node.expect(node.sends, 1);
        node.expect(node.sends, 2, status);
        node.expect(node.sends, 3, Errc::flushed);
      }
    }
  });
}

}  // namespace
}  // namespace yonder::test
