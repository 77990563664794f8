#include <arpa/inet.h>

#include "fabric/node.hpp"
#include "support/allocations.hpp"
#include "support/system.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Datagrams, OneNode, on_each_device());
YONDER_TEST_GROUP(SoftDatagrams, OneNode, on_udp());

/// A plain UDP socket that is aimed at one of the test's own soft queue pairs.
File udp_socket_to(const QueuePair& pair) {
  const SocketAddress target = pair.local_address();
  if (target.ipv6) cannot_run("YONDER_TEST_HOST is not an IPv4 address");
  sockaddr_in address{AF_INET, htons(target.port), {}, {}};
  std::memcpy(&address.sin_addr, target.ip.data(), 4);
  File plain(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
  must(connect(plain.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)), "connect");
  return plain;
}

/// A sender to one group.
class GroupTalk {
 public:
  GroupTalk(Node& node, const Endpoint& group, std::uint32_t queue_key)
      : node_(node),
        sender_(node.datagram_pair(queue_key)),
        group_(node.destination(group, queue_key)),
        queue_key_(queue_key) {}

  /// Each receiver gets the group's datagram or not, and then one of its own, which shows that no more will come.
  void expect_reaches(const std::vector<std::pair<QueuePair*, bool>>& receivers) {
    const MemoryRegion& from = node_.pattern(page, ++round_);
    const MemoryRegion& into = node_.region(page * receivers.size());
    for (std::size_t i = 0; i < receivers.size(); ++i)
      post_receive(*receivers[i].first, i, into.piece(i * page, page));
    node_.perform(sender_, {.destination = group_}, from.piece(0, 100));
    for (auto left = std::ranges::count(receivers, true, &std::pair<QueuePair*, bool>::second); left > 0; --left) {
      const Completion got = node_.next(node_.receives);
      const rdma::Datagram datagram(got, into.bytes().subspan(got.id * page));
      EXPECT_TRUE(receivers[got.id].second && datagram.payload.size() == 100 &&
                  has_pattern(datagram.payload, round_));
      EXPECT_EQ(datagram.sender.number, sender_.number());
    }
    for (std::size_t i = 0; i < receivers.size(); ++i) {
      if (receivers[i].second) post_receive(*receivers[i].first, i, into.piece(i * page, page));
      node_.perform(sender_, {.destination = node_.destination(receivers[i].first->endpoint(), queue_key_)}, {});
      EXPECT_EQ(node_.expect(node_.receives, i).length, header_size);
    }
  }

 private:
  Node& node_;
  QueuePair& sender_;
  const rdma::Destination* group_;
  std::uint32_t queue_key_;
  std::size_t round_ = 0;
};

/// rxe's own join does not make the interface take an IPv4 group's packets, so a socket has to ask for them too.
File help_rxe_join(const SocketAddress& group) {
  File member(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
  ip_mreq request{};
  std::memcpy(&request.imr_multiaddr, group.ip.data(), 4);
  std::memcpy(&request.imr_interface, host_address().ip.data(), 4);
  must(setsockopt(member.get(), IPPROTO_IP, IP_ADD_MEMBERSHIP, &request, sizeof(request)), "IP_ADD_MEMBERSHIP");
  return member;
}

TEST_P(Datagrams, AServerAnswersWhoeverHasWritten) {
  const Role server{"server", [] {
                      Node node(GetParam().transport);
                      QueuePair& pair = node.datagram_pair();
                      const MemoryRegion& into = node.region(2 * page);
                      for (std::uint64_t id = 0; id < 2; ++id) post_receive(pair, id, into.piece(id * page, page));
                      announce("address", pair.endpoint().to_string());
                      for (std::uint64_t id = 0; id < 2; ++id) {
                        const Completion got = node.expect(node.receives, id);
                        const rdma::Datagram datagram(got, into.bytes().subspan(id * page));
                        EXPECT_EQ(datagram.header.size(), header_size);
                        EXPECT_TRUE(got.has_immediate && got.immediate == datagram.sender.number);
                        node.perform(pair, {.destination = node.destination(datagram.sender)},
                                     into.piece(id * page + header_size, got.length - header_size));
                      }
                    }};
  const auto client = [](std::size_t seed) {
    return Role{
        "client " + std::to_string(seed), [seed] {
          Node node(GetParam().transport);
          QueuePair& pair = node.datagram_pair();
          const Endpoint peer = Endpoint::parse(sleep_until("address"));
          const MemoryRegion& into = node.region(page);
          post_receive(pair, 1, into.piece(0, page));
          node.perform(pair, {.immediate = pair.number(), .destination = node.destination(peer)},
                       node.pattern(page, seed).piece(0, 200));
          const Completion got = node.expect(node.receives, 1);
          const rdma::Datagram answer(got, into.bytes());
          EXPECT_TRUE(answer.payload.size() == 200 && has_pattern(answer.payload, seed) && !got.has_immediate);
          EXPECT_TRUE(answer.sender.gid == peer.gid && answer.sender.number == peer.number);
        }};
  };
  play({server, client(1), client(2)});
}

TEST_P(Datagrams, OneMtuArrivesPastAHeaderOfItsOwnAndMoreIsRefusedInWords) {
  run([](Node& node) {
    QueuePair& pair = node.datagram_pair();
    const std::uint32_t mtu = pair.status().mtu;
    const MemoryRegion& from = node.pattern(mtu + 1, 1);
    const MemoryRegion& header = node.region(header_size);
    const MemoryRegion& into = node.region(mtu);
    const std::array apart{header.piece(0, header_size), into.piece(0, mtu)};
    ASSERT_EQ(pair.post_receive(std::array{rdma::ReceiveRequest{1, apart}}).count, 1U);

    const std::array pieces{from.piece(0, 10), from.piece(10, mtu - 10), from.piece(mtu, 1)};
    const rdma::Destination* self = node.destination(pair.endpoint());
    const std::array list{rdma::SendRequest{.local = std::span(pieces).first(2), .destination = self},
                          rdma::SendRequest{.local = pieces, .destination = self}};
    const rdma::Posted posted = pair.post_send(list);
    ASSERT_EQ(posted.count, 1U);
    expect_mentions(expect_error(pair.explain(list[1], posted.error), Errc::message_too_large).what(),
                    std::to_string(mtu + 1) + " bytes exceed the MTU of " + std::to_string(mtu));
    EXPECT_EQ(node.expect(node.receives, 1).length, header_size + mtu);
    EXPECT_TRUE(has_pattern(into.bytes(), 1));
    if (const SocketAddress host = host_address(); !host.ipv6) {
      EXPECT_EQ(header.bytes()[20], std::byte{0x45});
      EXPECT_EQ(text_of(header.bytes().last(4)), text_of(std::as_bytes(std::span(host.ip)).first(4)));
    }

    EXPECT_EQ(try_send(pair, {}, pieces[0]), Errc::invalid_argument);
    EXPECT_EQ(try_send(pair, {.opcode = Opcode::write, .destination = self}, pieces[0]), Errc::invalid_argument);
    const rdma::AddressHandle foreign(rdma::ProtectionDomain(node.device), pair.endpoint(), node.path);
    const rdma::Destination elsewhere = foreign.destination(pair.number(), test_queue_key);
    EXPECT_EQ(try_send(pair, {.destination = &elsewhere}, pieces[0]), Errc::invalid_argument);
  });
}

TEST_P(Datagrams, AWrongQueueKeyIsDropped) {
  run([](Node& node) {
    QueuePair& sender = node.datagram_pair(7);
    QueuePair& receiver = node.datagram_pair(8);
    const MemoryRegion& memory = node.region(page);
    const auto send = [&](std::uint32_t queue_key) {
      node.perform(sender,
                   {.immediate = queue_key, .destination = node.destination(receiver.endpoint(), queue_key)}, {});
    };
    post_receive(receiver, 1, memory.piece(0, page));
    send(7);
    send(8);
    EXPECT_EQ(node.expect(node.receives, 1).immediate, 8U);
    receiver.move_to(Move::ready_to_send, {.queue_key = 9});
    post_receive(receiver, 2, memory.piece(0, page));
    send(8);
    send(9);
    EXPECT_EQ(node.expect(node.receives, 2).immediate, 9U);
    EXPECT_EQ(receiver.status().drops.wrong_queue_key, node.soft ? 2U : 0U);
  });
}

TEST_P(Datagrams, AListOfManySizesAndPeersArrivesWholeAndInOrder) {
  run([](Node& node) {
    constexpr std::uint32_t count = 100;
    QueuePair& sender = node.datagram_pair();
    const std::array receivers{&node.datagram_pair(), &node.datagram_pair()};
    const std::array destinations{node.destination(receivers[0]->endpoint()),
                                  node.destination(receivers[1]->endpoint())};
    const std::uint32_t mtu = sender.status().mtu;
    const MemoryRegion& from = node.pattern(mtu + count, 1);
    const MemoryRegion& into = node.region(count * 2 * page);
    std::vector<Piece> pieces(count);
    std::vector<rdma::SendRequest> list;
    for (std::uint32_t i = 0; i < count; ++i) {
      // Runs of one size and peer, which the soft device sends as one message, and changes of either.
      pieces[i] = from.piece(i, i < 20 ? mtu : i / 7 * 10);
      const std::size_t peer = i < 20 ? 0 : i / 5 % 2;
      list.push_back({.id = i,
                      .signalled = i == count - 1,
                      .inlined = i > 20 && i < 30,
                      .local = {&pieces[i], 1},
                      .immediate = i,
                      .destination = destinations[peer]});
      post_receive(*receivers[peer], i, into.piece(i * 2 * page, 2 * page));
    }
    ASSERT_EQ(sender.post_send(list).count, count);
    node.expect(node.sends, count - 1);
    for (std::uint32_t i = 0; i < count; ++i) {
      const Completion got = node.next(node.receives);
      const rdma::Datagram datagram(got, into.bytes().subspan(got.id * 2 * page));
      EXPECT_EQ(got.immediate, got.id);
      EXPECT_TRUE(datagram.payload.size() == pieces[got.id].length && has_pattern(datagram.payload, 1, got.id));
    }
  });
}

TEST_P(Datagrams, MulticastReachesThePairsThatAreAttachedUntilTheyDetach) {
  run([](Node& node) {
    const SocketAddress address{.ip = {239, 74, 71, static_cast<std::uint8_t>(getpid())}};
    const File help = node.soft ? File() : help_rxe_join(address);
    const rdma::Membership membership(node.device, address, {.path = node.path});
    const Endpoint group = membership.group();
    EXPECT_TRUE(group.number == rdma::multicast_number && group.gid.is_multicast());
    QueuePair& first = node.datagram_pair(membership.queue_key());
    QueuePair& second = node.datagram_pair(membership.queue_key());
    GroupTalk talk(node, group, membership.queue_key());
    first.attach(group);
    talk.expect_reaches({{&first, true}, {&second, false}});
    first.attach(group);
    second.attach(group);
    talk.expect_reaches({{&first, true}, {&second, true}});
    first.detach(group);
    talk.expect_reaches({{&first, false}, {&second, true}});

    expect_error([&] { first.detach(group); }, Errc::invalid_argument);
    expect_error([&] { first.attach(second.endpoint()); }, Errc::invalid_argument);
    expect_error([&] { return rdma::Membership(node.device, host_address()); }, Errc::invalid_argument);
  });
}

TEST_P(SoftDatagrams, InfinibandGroupsThatShareAnIpAddressStayApart) {
  run([](Node& node) {
    const auto group_ending_in = [](std::uint8_t high, std::uint8_t low) {
      const auto pid = static_cast<std::uint8_t>(getpid());
      return Endpoint{
          0xc001, {{0xff, 0x12, 0x40, 0x1b, 0, 0, 0, 0, 0, 0, 0, 0, 0, pid, high, low}}, rdma::multicast_number};
    };
    QueuePair& member = node.datagram_pair();
    QueuePair& neighbour = node.datagram_pair();
    member.attach(group_ending_in(1, 0));
    neighbour.attach(group_ending_in(0, 31));
    GroupTalk(node, group_ending_in(1, 0), test_queue_key).expect_reaches({{&member, true}, {&neighbour, false}});
    node.serve_until([&] { return neighbour.status().drops.stray == 1; });
  });
}

TEST_P(SoftDatagrams, StrayPacketsAreCountedAndTouchNoReceive) {
  run([](Node& node) {
    QueuePair& pair = node.datagram_pair();
    const MemoryRegion& into = node.region(2 * page);
    post_receive(pair, 1, into.piece(0, 2 * page));
    const auto word = [](std::uint32_t value) {
      value = htonl(value);
      return std::string(reinterpret_cast<const char*>(&value), 4);
    };
    const auto packet = [&](std::string_view start, std::uint32_t to) {
      return std::string(start) + '\0' + word(to) + word(0x12'3400) + word(test_queue_key) + word(0);
    };
    const std::string good = packet("yd\1", pair.number());
    const File plain = udp_socket_to(pair);
    const std::array strays{std::string(),
                            std::string("hello"),
                            good.substr(0, good.size() - 1),
                            packet("yd\2", pair.number()),
                            packet("yd\1", pair.number() + 1),
                            good + std::string(page + 1, 'x'),
                            good + std::string(60'000, 'x')};
    for (const std::string& stray : strays) must(send(plain.get(), stray.data(), stray.size(), 0), "send");
    node.serve_until([&] { return pair.status().drops.stray == strays.size(); });
    EXPECT_TRUE(is_zero(into.bytes()));

    must(send(plain.get(), (good + "hi").data(), good.size() + 2, 0), "send");
    const rdma::Datagram datagram(node.expect(node.receives, 1), into.bytes());
    EXPECT_TRUE(text_of(datagram.payload) == "hi" && datagram.sender.number == 0x12'3400);
  });
}

TEST_P(SoftDatagrams, WhatCannotBeDeliveredIsCountedAndThePairGoesOn) {
  run([](Node& node) {
    QueuePair& sender = node.datagram_pair();
    QueuePair& receiver = node.pair(Type::datagram);
    const MemoryRegion& memory = node.region(page);
    const auto send = [&](std::uint32_t size, std::uint32_t queue_key = test_queue_key) {
      node.perform(sender, {.destination = node.destination(receiver.endpoint(), queue_key)},
                   memory.piece(0, size));
    };
    send(1);
    node.serve_until([&] { return receiver.status().drops.no_receive == 1; });
    receiver.start();
    for (int i = 0; i < 40; ++i) send(2);
    node.serve_until([&] { return receiver.status().drops.no_receive == 41; });
    post_receive(receiver, 1, memory.piece(page / 2, header_size + 3));
    send(4);
    send(3, 1U << 31);
    EXPECT_EQ(node.expect(node.receives, 1).length, header_size + 3);
    EXPECT_TRUE(receiver.status().drops == (rdma::Drops{.no_receive = 41, .too_long = 1}));

    node.perform(sender, {.destination = node.destination(node.pair().endpoint())}, {});
    EXPECT_EQ(sender.status().drops.unsent, 1U);
    node.perform(sender, {.destination = node.destination(receiver.endpoint())}, memory.piece(page, 1),
                 Errc::local_access);
  });
}

TEST_P(SoftDatagrams, ABurstWaitsForAFewReceivesAndNothingIsAllocated) {
  alone([] {
    Node node(GetParam().transport, host_address(), {.coalesce = true});
    QueuePair& pair = node.pair(Type::datagram);
    pair.start({.tuning = {.receive_wait = limit(20s)}});
    const Piece piece = node.region(page).piece(0, 64);
    const rdma::Destination* self = node.destination(pair.endpoint());
    const std::size_t before = allocations();
    for (std::uint32_t i = 0; i < 100; ++i)
      post_send(pair, {.signalled = false, .immediate = i, .destination = self}, {});
    std::uint32_t in_order = 0;
    for (std::uint32_t i = 0; i < 100; ++i) {
      post_receive(pair, i, piece);
      if (node.next(node.receives).immediate == i) ++in_order;
    }
    EXPECT_EQ(allocations(), before);
    EXPECT_EQ(in_order, 100U);
  });
}

}  // namespace
}  // namespace yonder::test
