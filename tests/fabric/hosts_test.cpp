// Hosts of their own: network namespaces on one bridge, with an MTU of 1,500 bytes.
#include <sched.h>

#include "fabric/node.hpp"
#include "support/network.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Hosts, testing::TestWithParam<Variant>, on_udp());

void run_ip(const std::string& commands) {
  const std::string line = "PATH=$PATH:/usr/sbin:/sbin; echo '" + commands + "' | ip -batch -";
  if (std::system(line.c_str()) != 0)
    cannot_run("ip failed: is iproute2 installed, and has the kernel veth and bridge?");
}

/// Runs `body` on each of the hosts 1 to `count`, which have the addresses 10.74.0.N and fd74::N.
void on_hosts(std::size_t count, FunctionView<void(std::size_t)> body) {
  const auto name = [](std::size_t host) { return "host" + std::to_string(host); };
  std::vector<Role> roles{
      {"switch", [&] {
         enter_private_network();
         std::string commands = "link add name switch up type bridge mcast_snooping 0\n";
         for (std::size_t host = 1; host <= count; ++host) {
           commands += "link add name " + name(host) + " up master switch type veth peer name wire netns " +
                       sleep_until(name(host) + " is apart") + "\n";
         }
         run_ip(commands);
         announce("plugged");
         // The kernel takes up to a second to act on a link that has come up.
         sleep_until([count] {
           return std::system(("PATH=$PATH:/usr/sbin:/sbin; test $(bridge link | grep -c forwarding) = " +
                               std::to_string(count))
                                  .c_str()) == 0;
         });
         announce("forwarding");
         for (std::size_t host = 1; host <= count; ++host) sleep_until(name(host) + " ended");
       }}};
  for (std::size_t host = 1; host <= count; ++host) {
    roles.push_back(
        {name(host), [&, host] {
           join_network_of("switch");
           enter_namespaces(CLONE_NEWNET);
           announce(name(host) + " is apart", std::to_string(getpid()));
           sleep_until("plugged");
           const std::string number = std::to_string(host);
           run_ip("link set lo up\naddress add 10.74.0." + number + "/24 dev wire\naddress add fd74::" + number +
                  "/64 dev wire nodad\nlink set wire up\n");
           sleep_until("forwarding");
           sleep_until([] {
             return std::system("PATH=$PATH:/usr/sbin:/sbin; ip link show wire | grep -q 'state UP'") == 0;
           });
           announce(name(host) + " is up");
           for (std::size_t other = 1; other <= count; ++other) sleep_until(name(other) + " is up");
           body(host);
         }});
  }
  play(roles);
}

SocketAddress ip_address(const std::string& host) { return Address{{}, host, 0}.resolve().front(); }

TEST_P(Hosts, GidZeroAndIpv6ReachEveryTypeOfPairOnAnotherHost) {
  on_hosts(2, [](std::size_t host) {
    const rdma::PortAttributes port = rdma::Device::soft().ports().at(0);
    EXPECT_TRUE(port.active && port.link_layer == "Ethernet" && port.mtu == page);
    EXPECT_EQ(port.gids.at(0).address.host(), "10.74.0." + std::to_string(host));
    for (const bool ipv6 : {false, true}) {
      Node node(Transport::iwarp, ipv6 ? std::optional(ip_address("fd74::" + std::to_string(host))) : std::nullopt);
      for (const Type type : {Type::reliable, Type::unreliable, Type::datagram}) {
        const auto step = [&](std::size_t of) {
          return std::to_string(of) + (ipv6 ? " 6 " : " 4 ") + std::string(to_string(type));
        };
        const bool datagram = type == Type::datagram;
        constexpr std::size_t count = 4;
        QueuePair& pair = node.pair(type);
        const MemoryRegion& into = node.region(count * 2 * page);
        datagram ? pair.start() : pair.move_to(Move::init);
        for (std::size_t i = 0; i < count; ++i) post_receive(pair, i, into.piece(i * 2 * page, 2 * page));
        announce(step(host), pair.endpoint().to_string());
        const Endpoint peer = Endpoint::parse(node.serve_until(step(3 - host)));
        if (!datagram) pair.connect_to(peer);

        // As datagrams, these need IP fragments, which rules out sending them as one message.
        const Piece piece = node.pattern(page, host).piece(0, page);
        const std::vector list(
            count,
            rdma::SendRequest{.local = {&piece, 1}, .destination = datagram ? node.destination(peer) : nullptr});
        ASSERT_EQ(pair.post_send(list).count, count);
        for (std::size_t i = 0; i < count; ++i) {
          node.expect(node.sends, 0);
          const Completion got = node.expect(node.receives, i);
          const Bytes buffer = into.bytes().subspan(i * 2 * page, got.length);
          EXPECT_TRUE(has_pattern(buffer.last(page), 3 - host));
          EXPECT_TRUE(!datagram || rdma::Datagram(got, buffer).sender.gid == peer.gid);
        }
        EXPECT_EQ(pair.transport(), Transport::iwarp);
        announce(step(host) + " done");
        node.serve_until(step(3 - host) + " done");
      }
    }
  });
}

TEST_P(Hosts, MulticastReachesThreeOtherHostsAndStopsAtADetach) {
  static constexpr std::size_t sender = 4;
  static constexpr std::size_t leaver = 2;
  static constexpr std::uint32_t burst = 10;
  static constexpr std::uint32_t farewell = 1000;
  on_hosts(sender, [](std::size_t host) {
    for (const bool ipv6 : {false, true}) {
      const auto step = [&](std::string_view what, std::size_t of) {
        return std::string(what) + (ipv6 ? " 6 " : " 4 ") + std::to_string(of);
      };
      Node node(Transport::iwarp, ipv6 ? std::optional(ip_address("fd74::" + std::to_string(host))) : std::nullopt);
      const rdma::Membership membership(node.device, ip_address(ipv6 ? "ff05::7471" : "239.74.71.1"));
      QueuePair& pair = node.datagram_pair(membership.queue_key());
      const MemoryRegion& memory = host == sender ? node.pattern(page, 1) : node.region(page * 4 * burst);
      if (host == sender) {
        const Piece piece = memory.piece(0, 1000);
        const rdma::Destination* group = node.destination(membership.group(), membership.queue_key());
        for (std::uint32_t round = 0; round < 2; ++round) {
          for (std::size_t other = 1; other < sender; ++other)
            sleep_until(step(round == 0 ? "attached" : "heard", other));
          std::vector<rdma::SendRequest> list;
          for (std::uint32_t i = 0; i < burst; ++i)
            list.push_back(
                {.signalled = false, .local = {&piece, 1}, .immediate = round * burst + i, .destination = group});
          ASSERT_EQ(pair.post_send(list).count, burst);
        }
        for (const std::size_t other : {1U, 3U}) sleep_until(step("heard again", other));
        const Endpoint left = Endpoint::parse(sleep_until(step("attached", leaver)));
        node.perform(pair, {.immediate = farewell, .destination = node.destination(left, membership.queue_key())},
                     piece);
        sleep_until(step("heard again", leaver));
        continue;
      }

      for (std::uint32_t i = 0; i < 2 * burst; ++i) post_receive(pair, i, memory.piece(i * page, page));
      std::uint32_t received = 0;
      const auto hear = [&](std::uint32_t immediate) {
        const Completion got = node.expect(node.receives, received++);
        const rdma::Datagram datagram(got, memory.bytes().subspan(got.id * page));
        EXPECT_EQ(got.immediate, immediate);
        EXPECT_TRUE(datagram.payload.size() == 1000 && has_pattern(datagram.payload, 1));
        EXPECT_EQ(datagram.sender.gid.address().host(), ipv6 ? "fd74::4" : "10.74.0.4");
      };
      pair.attach(membership.group());
      announce(step("attached", host), pair.endpoint().to_string());
      while (received < burst) hear(received);
      if (host == leaver) pair.detach(membership.group());
      announce(step("heard", host));
      if (host == leaver) hear(farewell);
      while (host != leaver && received < 2 * burst) hear(received);
      node.expect_empty(node.receives);
      announce(step("heard again", host));
    }
  });
}

}  // namespace
}  // namespace yonder::test
