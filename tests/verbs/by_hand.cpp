// What only verbs has of queue pairs by hand, and its native handles. tests/fabric has the rest.
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include "loopback.hpp"
#include "yonder/rdma/native.hpp"

namespace yonder::test {
namespace {

using rdma::native_handle;
using rdma::native_id;

rdma::QueuePair& make_by_hand(Loopback& loop, Side& side, const rdma::QueuePairOptions& options = {}) {
  return side.pair.emplace(loop.domain, side.queue, side.queue, side.tag, options);
}

ibv_qp_attr attributes_of(const rdma::QueuePair& pair) {
  ibv_qp_attr now{};
  ibv_qp_init_attr at_first{};
  EXPECT_EQ(ibv_query_qp(native_handle(pair), &now, IBV_QP_STATE | IBV_QP_AV, &at_first), 0);
  return now;
}

TEST(Lab, NativeHandlesAreTheObjectsInUse) {
  connected([](Loopback& loop) {
    const rdma::Device device = rdma::Device::verbs().front();
    const ibv_qp* pair = native_handle(*loop.client.pair);
    ASSERT_NE(pair, nullptr);
    EXPECT_EQ(pair->qp_num, loop.client.pair->number());
    EXPECT_EQ(pair->context, native_handle(device));
    EXPECT_EQ(pair->pd, native_handle(loop.domain));
    EXPECT_EQ(pair->send_cq, native_handle(loop.client.queue));
    EXPECT_EQ(native_handle(loop.client.memory)->lkey, loop.client.memory.local_key());
    const rdma::CompletionChannel channel(loop.engine, device);
    EXPECT_EQ(native_handle(channel)->context, pair->context);
    const rdma::SharedReceiveQueue shared(loop.engine, loop.domain, 5);
    EXPECT_EQ(native_handle(shared)->pd, pair->pd);
    EXPECT_EQ(be16toh(rdma_get_src_port(native_id(*loop.listener))), loop.options.address.port);
    EXPECT_EQ(be16toh(rdma_get_dst_port(native_id(*loop.client.pair))), loop.options.address.port);
    const rdma::Link link = loop.resolve(loop.options.address);
    EXPECT_EQ(native_id(link)->ps, RDMA_PS_TCP);
    loop.client.pair->disconnect();
    EXPECT_EQ(native_handle(*loop.client.pair), nullptr);
  });
}

TEST(Lab, ASharedReceiveOutlivesTheQueuePairThatTookIt) {
  alone([] {
    Loopback loop;
    rdma::SharedReceiveQueue shared(loop.engine, loop.domain, 5, {.depth = 2});
    const std::array pieces{loop.server.memory.piece(0, 8), loop.server.memory.piece(8, 8)};
    const std::array<rdma::ReceiveRequest, 2> receives{{{10, {&pieces[0], 1}}, {11, {&pieces[1], 1}}}};
    ASSERT_EQ(shared.post_receive(receives).count, 2U);
    for (const std::uint64_t id : {10, 11}) {
      loop.server.pair.emplace(loop.domain, loop.request(), loop.server.queue, loop.server.queue, 2,
                               rdma::QueueLimits{}, &shared);
      loop.server.pair->accept();
      loop.expect_event(1, EventType::established);
      loop.expect_event(2, EventType::established);
      const Piece piece = loop.client.memory.piece(0, 8);
      loop.client.post({.id = id, .local = {&piece, 1}});
      // The Write proves that the Send before it has been placed.
      loop.expect_completion(loop.client, id);
      EXPECT_EQ(loop.write_with(loop.server.memory.remote_key(), 64, 8), Errc::ok);
      const std::uint32_t number = loop.server.pair->number();
      loop.server.pair.reset();
      loop.client.pair.reset();
      EXPECT_EQ(loop.expect_completion(loop.server, id).queue_pair, number);
    }
    EXPECT_EQ(shared.post_receive(receives).count, 2U);
  });
}

TEST(LabRxe, ThePortSpaceIsTheOneChosenAndBothEndsKnowEachOthersEndpoints) {
  connected(
      [](Loopback& loop) {
        EXPECT_EQ(native_id(*loop.listener)->ps, RDMA_PS_IB);
        EXPECT_EQ(native_id(*loop.client.pair)->ps, RDMA_PS_IB);
        EXPECT_EQ(loop.write_with(loop.server.memory.remote_key(), 0, 8), Errc::ok);
        EXPECT_EQ(loop.client.pair->status().peer, loop.server.pair->endpoint());
        EXPECT_EQ(loop.server.pair->status().peer, loop.client.pair->endpoint());

        loop.options.route.port_space = rdma::PortSpace::tcp;
        loop.client.pair.emplace(loop.domain, loop.resolve(loop.options.address), loop.client.queue,
                                 loop.client.queue, 7);
        loop.client.pair->connect();
        expect_error(loop.expect_event(7, EventType::connect_failed).error, Errc::refused);
      },
      {.route = {.port_space = rdma::PortSpace::infiniband},
       .listen = {.port_space = rdma::PortSpace::infiniband}});
}

TEST(LabRxe, TheOptionsOfAMoveReachTheDevice) {
  alone([] {
    Loopback loop;
    rdma::QueuePair& pair = make_by_hand(loop, loop.client, {.psn = 0x123456});
    const rdma::Endpoint peer = make_by_hand(loop, loop.server).endpoint();
    pair.connect_to(
        peer, {.access = Access::read,
               .reads_in_flight = 4,
               .timeout = 268ms,
               .tuning = {
                   .retry_count = 3, .rnr_retry_count = 2, .rnr_timer = 5, .path_mtu = 512, .traffic_class = 104}});
    const ibv_qp_attr now = attributes_of(pair);
    EXPECT_EQ(now.qp_state, IBV_QPS_RTS);
    EXPECT_EQ(now.sq_psn, 0x123456U);
    EXPECT_EQ(now.rq_psn, peer.psn);
    EXPECT_EQ(now.dest_qp_num, peer.number);
    EXPECT_EQ(now.qp_access_flags, unsigned{IBV_ACCESS_REMOTE_READ});
    EXPECT_EQ(now.path_mtu, IBV_MTU_512);
    EXPECT_EQ(now.ah_attr.grh.traffic_class, 104);
    EXPECT_EQ((std::array<int, 6>{now.timeout, now.retry_cnt, now.rnr_retry, now.min_rnr_timer, now.max_rd_atomic,
                                  now.max_dest_rd_atomic}),
              (std::array{14, 3, 2, 5, 4, 4}));
  });
}

TEST(LabRxe, ARetryErrorListsAWrongPsnAmongItsCauses) {
  alone([] {
    Loopback loop;
    rdma::Endpoint client = make_by_hand(loop, loop.client, {.psn = 1000}).endpoint();
    client.psn = 900;
    make_by_hand(loop, loop.server).connect_to(client);
    loop.client.pair->connect_to(loop.server.pair->endpoint(), {.timeout = 100ms});
    EXPECT_EQ(loop.write_with(loop.server.memory.remote_key(), 0, 8), Errc::peer_silent);
    const Error error = expect_error(loop.expect_event(1, EventType::disconnected).error, Errc::peer_silent);
    expect_mentions(error.what(), "a wrong PSN");
    EXPECT_EQ(error.native(), IBV_WC_RETRY_EXC_ERR);
  });
}

TEST(LabRxe, MulticastReachesTwoQueuePairsAndStopsAtADetach) {
  for (const std::string host : {"239.1.2.3", "ff02::1"}) {
    alone([&] {
      Loopback loop;
      const rdma::Membership member(rdma::Device::verbs().front(), Address{{}, host, 0}.resolve().front());
      EXPECT_EQ(member.group().gid.address().host(), host);
      const rdma::QueuePairOptions options{.type = rdma::QueuePairType::datagram, .queue_key = member.queue_key()};
      Side sender(loop.engine, loop.domain, 4);
      make_by_hand(loop, sender, options).start();
      for (Side* side : {&loop.client, &loop.server}) {
        make_by_hand(loop, *side, options).start();
        side->pair->attach(member.group());
        for (std::uint32_t id = 0; id < 2; ++id) side->post_receive(id, 0, page);
      }
      const rdma::AddressHandle address(loop.domain, member.group());
      const rdma::Destination group = address.destination(rdma::multicast_number, member.queue_key());
      const auto send = [&](std::uint32_t seed, const rdma::Destination& to) {
        fill_pattern(sender.memory.bytes().first(100), seed);
        const Piece piece = sender.memory.piece(0, 100);
        sender.post({.local = {&piece, 1}, .destination = &to});
        loop.expect_completion(sender, 0);
      };
      const auto expect_next = [&](Side& side, std::uint32_t seed) {
        const rdma::Datagram datagram(loop.completion_of(side), side.memory.bytes());
        EXPECT_TRUE(has_pattern(datagram.payload, seed)) << host;
        EXPECT_EQ(datagram.sender.number, sender.pair->number());
      };
      send(1, group);
      expect_next(loop.client, 1);
      expect_next(loop.server, 1);

      loop.client.pair->detach(member.group());
      send(2, group);
      expect_next(loop.server, 2);
      const rdma::AddressHandle direct(loop.domain, loop.client.pair->endpoint());
      send(3, direct.destination(loop.client.pair->number(), member.queue_key()));
      expect_next(loop.client, 3);
    });
  }
}

}  // namespace
}  // namespace yonder::test
