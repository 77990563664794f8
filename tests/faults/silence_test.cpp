// No hang when a peer or a link goes quiet, and no cost while all is quiet.
#include <sched.h>

#include "support/network.hpp"
#include "support/parts.hpp"
#include "support/resources.hpp"
#include "support/sockets.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(NoHang, Pair, on_every_transport());
YONDER_TEST_GROUP(DeadLinks, Pair, on({Transport::iwarp}));
YONDER_TEST_GROUP(Idle, Pair, on_every_transport());
YONDER_TEST_GROUP(OneSided, Pair, on_every_transport());

/// What a busy machine may add to the time at which a timer fires.
std::chrono::milliseconds lateness() { return limit(300ms); }

TEST_P(NoHang, OnAFrozenPeerWithADeadlineOrWithTheDefaults) {
  settings.both(holding_nothing);
  run([](End& server) { server.context.spawn(echo(server.meet())); },
      [](End& client) {
        Connection other = client.meet();
        client.serve_until("server done");
        freeze("server");
        const auto start = Clock::now();
        expect_error(other.send(client.zeros(large_message)).within(500ms), Errc::timed_out);
        expect_within(start, 500ms + lateness());
        const Error error = expect_error(client.peer.receive(), Errc::peer_silent);
        expect_within(start, 10s + lateness());
        expect_mentions(error.what(), client.peer.peer_address().to_string());
        thaw("server");
      });
}

TEST_P(NoHang, OnAFrozenPeerWhoseMemoryStillAnswersAndItLearnsOfItLater) {
  settings.both({.keepalive = short_keepalive()});
  run(
      [](End& server) {
        server.offer(server.zeros(8));
        server.expect_broken();
      },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer word = client.zeros(8);
        freeze("server");
        const auto start = Clock::now();
        Result<> result;
        while (result) result = client.peer.read(word, remote).result();
        expect_error(client.expect_broken(), Errc::peer_silent);
        expect_within(start, short_keepalive() + lateness());
        thaw("server");
      });
}

TEST_P(NoHang, IsBoughtWithNoFalseAlarmForAnAbsentPeerOrWithKeepaliveOff) {
  settings.both({.keepalive = short_keepalive()});
  const auto server = [](End& end) {
    end.listen();
    end.peer = end.meet();
    announce("away");
    end.stay_away_until("waited");
    end.expect_working();
    end.serve_until("client ended");
  };
  const auto frozen = [](End& end) {
    end.listener = end.context.listen(address_on(end.transport), {.connection = {.keepalive = 0ms}});
    end.tell("also listening", end.listener->address());
    end.context.run(echo(end.meet()));
  };
  const auto client = [](End& end) {
    end.peer = end.meet();
    Connection patient = end.context.connect(end.serve_until("also listening"), {.keepalive = 0ms}).wait();
    end.serve_until("away");
    freeze("frozen");
    expect_harmless(end.peer.receive().within(short_keepalive() * 3 / 2), Errc::timed_out);
    thaw("frozen");
    end.tell("waited");
    end.expect_working();
    expect_echoes(end, patient, 1);
  };
  play({role("server", server), role("frozen", frozen), role("client", client)});
}

TEST_P(NoHang, AndNoSignalForALoopOfWritesToADeadPeer) {
  run([](End& server) { server.offer(server.zeros(mib)); },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer source = client.zeros(mib);
        kill_role("server");
        const auto start = Clock::now();
        while (client.peer.write(source, remote, {.unconfirmed = true}).result()) continue;
        expect_error(client.expect_broken(), Errc::peer_lost);
        expect_within(start, limit(1s));
      });
}

TEST_P(NoHang, OnAServerThatDiesBeforeItAnswers) {
  settings.server.manual_accept = true;
  run_unconnected(
      [](End& server) {
        const ConnectRequest request = server.listener->next_request().wait();
        server.tell("asked");
        server.serve_until("never");
      },
      [](End& client) {
        Results connect;
        connect.start(client.context.connect(client.server_address()));
        client.serve_until("asked");
        kill_role("server");
        const auto start = Clock::now();
        client.serve_until(connect);
        expect_within(start, limit(1s));
        EXPECT_EQ(connect.failures().size(), 1U);
      });
}

TEST_P(DeadLinks, AreNoticedAtBothEndsWhicheverWayTheyDrop) {
  static constexpr std::array ways{Dropped::both_ways, Dropped::to_port, Dropped::from_port};
  static constexpr std::uint16_t first_port = 7001;
  const auto address_for = [](std::size_t way) { return "iwarp://127.0.0.1:" + std::to_string(first_port + way); };
  const ConnectionOptions options{.keepalive = short_keepalive()};
  const auto expect_to_notice = [](Context& context, std::vector<Connection> connections) {
    Results receives;
    for (Connection& connection : connections) receives.start(connection.receive_into(context.allocate(mib)));
    while (!announced("dropping")) context.sleep(polling_pause).wait();
    const auto start = Clock::now();
    while (!receives.all_ended()) context.sleep(polling_pause).wait();
    expect_within(start, short_keepalive() + lateness());
    for (std::size_t i = 0; i < ways.size(); ++i) expect_error(receives[i], {Errc::peer_silent, Errc::peer_lost});
    expect_error(receives[0], Errc::peer_silent);
    connections.clear();
    while (context.domain().pool_statistics().bytes_in_use > 0) context.sleep(polling_pause).wait();
  };
  const auto server = [&] {
    enter_private_network();
    Context context;
    std::vector<Connection> connections;
    for (std::size_t i = 0; i < ways.size(); ++i) {
      Listener listener = context.listen(address_for(i), {.connection = options});
      announce(address_for(i));
      connections.push_back(listener.accept().wait());
    }
    announce("accepted");
    expect_to_notice(context, std::move(connections));
  };
  const auto client = [&] {
    join_network_of("server");
    Context context;
    std::vector<Connection> connections;
    for (std::size_t i = 0; i < ways.size(); ++i) {
      sleep_until(address_for(i));
      connections.push_back(context.connect(address_for(i), options).wait());
    }
    expect_to_notice(context, std::move(connections));
  };
  const auto firewall = [] {
    join_network_of("server");
    sleep_until("accepted");
    for (std::size_t i = 0; i < ways.size(); ++i)
      drop_packets(ways.at(i), static_cast<std::uint16_t>(first_port + i));
    announce("dropping");
  };
  play({{"server", server}, {"client", client}, {"firewall", firewall}});
}

TEST_P(Idle, ConnectionsCostUnderAHundredthOfACoreInTheLibraryOrOutOfIt) {
  const auto stay_idle = [](End& end) {
    std::vector<Connection> connections(scaled(100));
    for (Connection& connection : connections) connection = end.meet();
    end.context.sleep(100ms).wait();
    const auto before = processor_time();
    if (end.listener) {
      std::this_thread::sleep_for(1s);
    } else {
      end.context.sleep(1s).wait();
    }
    EXPECT_LT((processor_time() - before) / 1us, limit(10ms) / 1us);
    end.serve_until(leave_with_the_other(end.listener ? "server" : "client"));
  };
  run_unconnected(stay_idle, stay_idle);
}

TEST_P(Idle, TimeOfOnePeerGoesToTheOtherOnASharedCore) {
  cpu_set_t one_core{};
  CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one_core);
  const auto pinned = [&](const char* name, const std::function<void(End&)>& part) {
    return Role{name, [&one_core, inner = role(name, part)] {
                  must(sched_setaffinity(0, sizeof one_core, &one_core), "sched_setaffinity");
                  inner.body();
                }};
  };
  const auto server = [](End& end) {
    end.listen();
    end.context.run(echo(end.meet()));
  };
  const auto client = [](End& end) {
    end.peer = end.meet();
    const auto before = processor_time();
    expect_echoes(end, end.peer, scaled(1000));
    // Spinning until the scheduler steps in would burn milliseconds on each exchange.
    EXPECT_LT((processor_time() - before) / 1ms, limit(1s) / 1ms);
  };
  play({pinned("server", server), pinned("client", client)});
}

TEST_P(OneSided, OperationsAreServedSoonAfterTheTargetLeavesTheLibrary) {
  static constexpr std::size_t rounds = 15;
  run(
      [](End& server) {
        offer_adopted(server);
        for (std::size_t i = 0; i < rounds; ++i) {
          server.peer.send("leaving").wait();
          server.stay_away_until("served " + std::to_string(i));
        }
      },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer word = client.zeros(8);
        std::vector<Clock::duration> times;
        for (std::size_t i = 0; i < rounds; ++i) {
          client.peer.receive().wait();
          const auto start = Clock::now();
          client.peer.read(word, remote).wait();
          times.push_back(Clock::now() - start);
          client.tell("served " + std::to_string(i));
        }
        // Far above the promise, for a busy machine, but far below any period of the keepalive.
        std::ranges::sort(times);
        EXPECT_LT(times[rounds / 2] / 1ms, limit(50ms) / 1ms);
      });
}

}  // namespace
}  // namespace yonder::test
