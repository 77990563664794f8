// Routes, listeners and the handshake.
#include <netinet/in.h>

#include <thread>

#include "base/descriptor.hpp"
#include "base/socket_address.hpp"
#include "loopback.hpp"
#include "support/steps.hpp"
#include "verbs/device.hpp"
#include "verbs/verbs.hpp"

namespace yonder::test {
namespace {

SocketAddress at(const std::string& host, std::uint16_t port = 0) {
  return Address{{}, host, port}.resolve().front();
}

/// A TCP socket that listens and never answers.
Descriptor mute_server(SocketAddress& address) {
  Descriptor server(socket(AF_INET, SOCK_STREAM, 0), "socket");
  NativeAddress native(address);
  EXPECT_EQ(bind(server.get(), native.get(), native.length), 0);
  EXPECT_EQ(listen(server.get(), 1), 0);
  getsockname(server.get(), native.get(), &native.length);
  address = from_native(native.get());
  return server;
}

Error connect_error(Loopback& loop, const SocketAddress& peer, std::chrono::milliseconds timeout = 30s) {
  Side& side = loop.client;
  side.pair.emplace(loop.domain, loop.resolve(peer), side.queue, side.queue, side.tag);
  side.post_receive(1, 0, 8);
  side.pair->connect({.timeout = timeout});
  const Error error = ending_of(loop.expect_event(side.tag, EventType::connect_failed).error);
  loop.expect_completion(side, 1, Errc::flushed);
  return error;
}

TEST(Lab, ARequestOutlivesItsListenerAndIsAcceptedOnAnotherThreadsEngine) {
  alone([] {
    Loopback loop;
    rdma::Link request = loop.request();
    loop.listener.reset();
    std::thread other([&] {
      Loopback second;
      Side& side = second.server;
      side.pair.emplace(second.domain, std::move(request), side.queue, side.queue, side.tag);
      side.post_receive(1, 0, 8);
      side.pair->accept();
      second.expect_event(side.tag, EventType::established);
      second.expect_completion(side, 1);
    });
    loop.expect_event(1, EventType::established);
    loop.client.post({.id = 2});
    other.join();
    loop.expect_event(1, EventType::disconnected);
  });
}

TEST(Lab, AClosedPortARejectAndADroppedRequestEachHaveTheirError) {
  alone([] {
    Loopback loop;
    loop.request().reject(bytes_of("busy"));
    const rdma::Event rejected = loop.expect_event(1, EventType::connect_failed);
    expect_error(rejected.error, Errc::rejected);
    EXPECT_TRUE(text_of(rejected.private_data).starts_with("busy"));
    loop.request();
    expect_error(loop.expect_event(1, EventType::connect_failed).error, Errc::rejected);
    loop.listener.reset();
    expect_error(connect_error(loop, loop.options.address), Errc::refused);
  });
}

TEST(Lab, AConnectThatGetsNoAnswerTimesOutWithoutBlocking) {
  alone([] {
    Loopback loop;
    // The neighbour entry makes the address resolve, and nothing has that MAC address.
    shell("ip neighbour replace 192.0.2.77 lladdr 02:00:00:00:00:77 dev eth0");
    const auto start = Clock::now();
    expect_error(connect_error(loop, at("192.0.2.77", 1), 100ms), Errc::timed_out);
    loop.client.pair.reset();
    // The kernel by itself tries for over a minute.
    expect_within(start, limit(500ms));
    loop.connect();
  });
}

TEST(Lab, AnAddressThatNoNeighbourAnswersForTimesOut) {
  alone([] {
    Loopback loop({.route = {.timeout = 100ms}});
    expect_error([&] { return loop.resolve(at("192.0.2.78", 1)); }, {Errc::timed_out, Errc::unreachable});
  });
}

TEST(Lab, AnAddressOffTheDevicesIsRefusedToListenersAndRoutes) {
  alone([] {
    Loopback loop;
    shell("ip link add plain0 up type dummy && ip address add 203.0.113.1/24 dev plain0");
    for (const char* host : {"127.0.0.1", "203.0.113.1"}) {
      expect_error([&] { return rdma::Listener(loop.engine, Transport::verbs, at(host), 0); }, Errc::no_device);
    }
    expect_error([&] { return loop.resolve(at("203.0.113.9", 1)); }, Errc::no_device);
    shell("ip link delete plain0");
    loop.options.route.device = "mlx5_7";
    const Error unknown = expect_error([&] { return loop.resolve(loop.options.address); }, Errc::no_device);
    expect_mentions(unknown.what(), rdma::Device::verbs().front().attributes().name);
  });
}

TEST(Lab, TheIpv6WildcardTakesBothFamiliesOnTheNamedDevice) {
  alone([] {
    const std::string name = rdma::Device::verbs().front().attributes().name;
    Loopback loop(
        {.route = {.reserved_port = true, .device = name + ":1"}, .listen = {.device = name}, .address = at("::")});
    for (const char* host : {"192.0.2.2", "2001:db8::2"}) {
      loop.options.address = at(host, loop.options.address.port);
      loop.connect();
      EXPECT_EQ(loop.server.pair->peer_address().host(), host);
      EXPECT_LT(loop.server.pair->peer_address().port, 1024);
      EXPECT_EQ(loop.write_with(loop.server.memory.remote_key(), 0, 8), Errc::ok);
      loop.client.pair.reset();
      loop.expect_event(2, EventType::disconnected);
    }
  });
}

TEST(Lab, EachEndHearsOfADisconnectOnce) {
  connected([](Loopback& loop) {
    loop.client.pair->disconnect();
    loop.client.pair->disconnect();
    for (Side* side : {&loop.client, &loop.server}) {
      expect_error(loop.expect_event(side->tag, EventType::disconnected).error, Errc::closed);
      side->pair->disconnect();
    }
    // A later handshake has passed through the same channel.
    const auto first = std::pair(std::move(loop.client.pair), std::move(loop.server.pair));
    loop.connect();
    EXPECT_FALSE(loop.has_events());
  });
}

TEST(LabSiw, APortThatTcpHasIsRefusedWithTheReason) {
  alone([] {
    rdma::Engine engine;
    SocketAddress address = host_address();
    const Descriptor server = mute_server(address);
    const auto listen = [&] { return rdma::Listener(engine, Transport::verbs, address, 0); };
    expect_mentions(expect_error(listen, Errc::address_in_use).what(), "shares its ports with TCP");
  });
}

TEST(LabRxe, TheGidFollowsTheRouteOrTheOptionAndSaysWhy) {
  alone([] {
    shell("for n in 100.2 101.2; do ip address add 198.51.$n/24 dev eth0; done");
    const auto index_of = [](const std::string& host) {
      const auto gids = rdma::Device::verbs().front().ports().front().gids;
      const auto found = std::ranges::find(gids, host, [](const auto& gid) { return gid.address.host(); });
      return found == gids.end() ? std::string() : std::to_string(found->index);
    };
    sleep_until([&] { return !index_of("198.51.101.2").empty(); });
    shell("ip address delete 198.51.100.2/24 dev eth0");
    sleep_until([&] { return index_of("198.51.100.2").empty(); });

    Loopback loop({.address = at("::")});
    for (const char* host : {"192.0.2.2", "198.51.101.2", "2001:db8::2"}) {
      const std::string text = loop.resolve(at(host, 1)).describe();
      expect_mentions(text, "rxe0 port 1, GID " + index_of(host) + " (RoCE v2, " + host + "): the route");
    }
    loop.options.route.device = "rxe0:1:" + index_of("198.51.101.2");
    loop.options.address = at("192.0.2.2", loop.options.address.port);
    expect_mentions(loop.resolve(loop.options.address).describe(), "option");
    loop.connect();
    EXPECT_EQ(loop.server.pair->peer_address().host(), "198.51.101.2");
    EXPECT_EQ(loop.write_with(loop.server.memory.remote_key(), 0, 8), Errc::ok);
    shell("ip address delete 198.51.101.2/24 dev eth0");
  });
}

TEST(LabRxe, TheTuningReachesTheDevice) {
  alone([] {
    const Tuning tuning{.retry_count = 3,
                        .rnr_retry_count = 2,
                        .rnr_timer = 5,
                        .path_mtu = 512,
                        .traffic_class = 96,
                        .ack_timeout = 1s};
    Loopback loop;
    const auto engine = verbs::create_engine({});
    const auto device = verbs::devices().front();
    const auto queue = engine->create_completion_queue(device, 512, nullptr, 0);
    const auto await = [&](EventType type) {
      sleep_until([&] { return engine->poll().value_or(device::Event{}).type == type; });
    };
    const auto link = engine->resolve(Transport::verbs, loop.options.address, 0, {.tuning = tuning});
    await(EventType::route_resolved);
    const auto pair =
        engine->create_queue_pair({device->create_protection_domain({}, {}), link, queue, queue, 0, {}});
    pair->connect({.reads_in_flight = 4});
    Side& side = loop.server;
    side.pair.emplace(loop.domain, *loop.event_of(Loopback::listener_tag).request, side.queue, side.queue,
                      side.tag);
    side.pair->accept();
    await(EventType::established);

    ibv_qp_attr now{};
    ibv_qp_init_attr at_first{};
    ASSERT_EQ(ibv_query_qp(static_cast<ibv_qp*>(pair->native_handle()), &now, IBV_QP_AV, &at_first), 0);
    EXPECT_EQ(now.retry_cnt, 3);
    EXPECT_EQ(now.rnr_retry, 2);
    EXPECT_EQ(now.min_rnr_timer, 5);
    EXPECT_EQ(now.timeout, 18);
    EXPECT_EQ(now.path_mtu, IBV_MTU_512);
    EXPECT_EQ(now.max_rd_atomic, 4);
    EXPECT_EQ(now.ah_attr.grh.traffic_class, 96);
  });
}

TEST(LabRxe, TheListenerFollowsTheClientsPathMtuAndASendWithNoReceiveRunsOutOfRetries) {
  const auto body = [](Loopback& loop) {
    EXPECT_EQ(loop.write_with(loop.server.memory.remote_key(), 0, 2 * page), Errc::ok);
    EXPECT_TRUE(has_pattern(loop.server.memory.bytes().first(2 * page), 1));
    loop.client.post({.id = 1});
    loop.expect_completion(loop.client, 1, Errc::receiver_not_ready);
  };
  connected(body, {.route = {.tuning = {.rnr_retry_count = 1, .path_mtu = 256, .service_level = 1}}});
}

}  // namespace
}  // namespace yonder::test
