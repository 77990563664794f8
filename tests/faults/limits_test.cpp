// What a peer can make an end hold is bounded, and each limit refuses quickly and recovers.
#include <sys/resource.h>

#include "support/parts.hpp"
#include "support/resources.hpp"
#include "support/sockets.hpp"

// The undefined-behaviour sanitizer probes memory through a pipe, and reports a sound object as bad if it gets
// none. So it alone may pass the limit on descriptors.
extern "C" int __real_pipe(int* ends);
extern "C" int __wrap_pipe(int* ends) {
  rlimit limits{};
  getrlimit(RLIMIT_NOFILE, &limits);
  const rlimit highest{limits.rlim_max, limits.rlim_max};
  setrlimit(RLIMIT_NOFILE, &highest);
  const int result = __real_pipe(ends);
  setrlimit(RLIMIT_NOFILE, &limits);
  return result;
}

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Limits, Pair, on_every_transport());
YONDER_TEST_GROUP(SoftLimits, Pair, on_soft_device());

void expect_growth_below(std::size_t resident_before, std::size_t allowed) {
  // The thread sanitizer's shadow is several times what it describes.
  EXPECT_LT(resident_bytes(), resident_before + allowed * (sanitized ? 8 : 1));
}

Task<> send_numbers(Connection& peer, std::size_t count, std::size_t& sent) {
  std::array<std::byte, 1000> message{};
  for (; sent < count; ++sent) {
    set_word(message, sent);
    co_await peer.send(message);
  }
}

TEST_P(SoftLimits, OnKeysStopGrantsButNeitherConnectsNorLargeSends) {
  const auto part = [](End& end) {
    const Buffer page = end.zeros(64);
    std::vector<Grant> grants;
    Result<Grant> grant;
    while ((grant = end.peer.grant(page, Access::read).result())) grants.push_back(std::move(*grant));
    expect_harmless(grant, Errc::limit_reached);
    EXPECT_GT(grants.size(), 59'900U);

    Connection fresh = end.meet();
    for (const Memory kind : {Memory::pool, Memory::adopted}) {
      const Buffer message = end.zeros(3 * mib, kind);
      fill_pattern(message.bytes(), 1);
      const auto both = end.context.run(when_all(fresh.send(message), fresh.receive()));
      EXPECT_TRUE(has_pattern(std::get<1>(both), 1));
    }
    fresh.close().wait();
  };
  run(part, part);
}

TEST_P(Limits, HoldASenderBackWhileItsReceiverSleepsButNotItsReads) {
  const std::size_t count = scaled(100'000);
  run(
      [&](End& server) {
        offer_adopted(server);
        const std::size_t before = resident_bytes();
        server.stay_away_until("wake up");
        expect_growth_below(before, 16 * mib);
        for (std::size_t i = 0; i < count; ++i) ASSERT_EQ(word_at(server.peer.receive().wait()), i);
      },
      [&](End& client) {
        const Remote remote = client.offered();
        std::size_t sent = 0;
        client.context.spawn(send_numbers(client.peer, count, sent));
        client.context.sleep(full_size() ? 5s : 300ms).wait();
        const Buffer copy = client.zeros(mib);
        client.peer.read(copy, remote).wait();
        EXPECT_TRUE(has_pattern(copy.bytes(), 1));
        EXPECT_LE(sent, client.settings.client.receive_depth);
        client.tell("wake up");
        client.serve_until([&] { return sent == count; });
      });
}

TEST_P(Limits, LetDeadlinesFireWhenBothEndsSendAGibibyteAndNeitherReceives) {
  const auto flood = [](End& end) {
    for (const std::size_t size : {kib, mib}) {
      end.peer = end.meet();
      const Buffer message = end.zeros(size);
      Result<> result;
      for (std::size_t sent = 0; result && sent < gib; sent += size) {
        result = end.peer.send(message).within(300ms).result();
        ASSERT_LT(end.domain.pool_statistics().bytes_in_use, 16 * mib);
      }
      // The first deadline of a posted send stops the connection under the other end.
      expect_error(result, {Errc::timed_out, Errc::peer_lost});
      const std::string step = std::to_string(size) + " failed at the ";
      end.tell(step + (end.listener ? "server" : "client"),
               errc_of(ending_of(result)) == Errc::timed_out ? "late" : "");
      EXPECT_NE(end.serve_until(step + "server") + end.serve_until(step + "client"), "");
    }
  };
  run_unconnected(flood, flood);
}

TEST_P(Limits, OnHeldBytesLeaveLargeMessagesWithTheirSender) {
  settings.server.connection.max_held_bytes = 3 * large_message;
  run(
      [](End& server) {
        server.serve_until("counted");
        for (std::size_t i = 0; i < 10; ++i) EXPECT_TRUE(has_pattern(server.peer.receive().wait(), i));
        EXPECT_EQ(server.peer.receive().wait().size(), mib);
      },
      [](End& client) {
        Results sends;
        for (std::size_t i = 0; i < 10; ++i) sends.start(client.peer.send(client.pattern(large_message, i)));
        sends.start(client.peer.send(client.zeros(mib)));
        client.serve_until([&] { return sends.ended() >= 3; });
        client.context.sleep(50ms).wait();
        EXPECT_EQ(sends.ended(), 3U);
        client.tell("counted");
        client.serve_until(sends);
        EXPECT_TRUE(sends.failures().empty());
      });
}

TEST_P(Limits, OnMessageSizeRefuseAtTheSender) {
  settings.server.connection.max_message_size = 1000;
  run(
      [](End& server) {
        expect_harmless(server.peer.send(server.zeros(4 * mib + 1)), Errc::message_too_large);
        EXPECT_EQ(server.peer.receive().wait().size(), 1000U);
        server.expect_working();
      },
      [](End& client) {
        const Buffer message = client.zeros(1001);
        expect_mentions(expect_error(client.peer.send(message), Errc::message_too_large).what(),
                        "max_message_size");
        expect_harmless(client.peer.write(Buffer(), Remote(), message.bytes()), Errc::message_too_large);
        client.peer.send(message.slice(0, 1000)).wait();
        client.expect_working();
      });
}

TEST_P(Limits, OnThePoolRefuseAnAllocationOrAConnectAndRecover) {
  run_unconnected(echo_for_everyone, [](End& client) {
    Context context(Domain({.max_pool_bytes = 16 * mib, .grants = grant_method()}));
    const Error error = expect_error([&] { return context.allocate(16 * mib + 1); }, Errc::limit_reached);
    expect_mentions(error.what(), "max_pool_bytes");
    std::vector<Buffer> held;
    for (const std::size_t size : {mib, std::size_t{page}}) {
      expect_error(
          [&] {
            while (held.size() < 10'000) held.push_back(context.allocate(size));
          },
          Errc::limit_reached);
      EXPECT_GE(held.size(), 8U);
    }
    EXPECT_LE(context.domain().pool_statistics().bytes_total, 16 * mib);
    expect_error(context.connect(client.server_address()), Errc::limit_reached);
    held.clear();
    EXPECT_EQ(context.allocate(8 * mib).size(), 8 * mib);
    expect_success(context.connect(client.server_address()));
  });
}

void expect_full_then_room(End& client, const char* option) {
  const std::array connections{client.meet(), client.meet()};
  const auto start = Clock::now();
  expect_mentions(expect_error([&client] { return client.meet(); }, Errc::rejected).what(), option);
  expect_within(start, limit(1s));
  client.tell("refused");
  client.serve_until("room");
  client.serve_until([&client] { return client.context.connect(client.server_address()).result().has_value(); });
}

TEST_P(Limits, OnTheBacklogRejectUntilAConnectionIsTaken) {
  settings.server.backlog = 2;
  run_unconnected(
      [](End& server) {
        server.serve_until("refused");
        server.peer = server.meet();
        server.tell("room");
      },
      [](End& client) { expect_full_then_room(client, "backlog"); });
}

TEST_P(Limits, OnConnectionsRejectUntilOneHasEnded) {
  settings.server.max_connections = 2;
  run_unconnected(
      [](End& server) {
        server.peer = server.meet();
        Connection second = server.meet();
        server.serve_until("refused");
        second.close().wait();
        server.tell("room");
        server.serve_until("client done");
      },
      [](End& client) { expect_full_then_room(client, "connections"); });
}

TEST_P(SoftLimits, OnHandshakesBoundAThousandPeersThatSayNothing) {
  settings.server.max_handshakes = 32;
  settings.server.handshake_timeout = 1h;
  run_unconnected(
      [](End& server) {
        echo_for_everyone(server);
        const std::size_t descriptors = open_descriptors();
        const std::size_t resident = resident_bytes();
        server.tell("socket", own_listening_address());
        server.serve_until("served");
        EXPECT_LE(open_descriptors(), descriptors + 32 + 16);
        expect_growth_below(resident, 8 * mib);
      },
      [](End& client) {
        set_limit(RLIMIT_NOFILE, 4096);
        const std::string address = client.serve_until("socket");
        std::vector<File> silent(1000);
        for (std::size_t i = 0; i < silent.size(); ++i) {
          silent[i] = connect_silently(address);
          // Staying inside the kernel's queue saves TCP's retries, which take a second each.
          if (i >= 64) sleep_until([&] { return has_hung_up(silent[i - 64]); });
        }
        client.peer = client.meet();
        expect_echoes(client, client.peer, 10);
        client.tell("served");
        client.serve_until("server done");
      });
}

TEST_P(SoftLimits, OnAHandshakesTimeDropAPeerThatSaysNothing) {
  settings.server.handshake_timeout = 100ms;
  run_unconnected([](End& server) { server.tell("socket", own_listening_address()); },
                  [](End& client) {
                    const std::string address = client.serve_until("socket");
                    const auto start = Clock::now();
                    const File silent = connect_silently(address);
                    sleep_until([&silent] { return has_hung_up(silent); });
                    EXPECT_GE(Clock::now() - start, 100ms);
                    expect_within(start, limit(1s));
                  });
}

TEST_P(SoftLimits, BoundAPeerThatNeverReadsItsResponses) {
  const auto server = [](End& end) {
    end.listen();
    end.peer = end.meet();
    const std::size_t before = resident_bytes();
    offer_adopted(end);
    end.tell("met");
    end.context.run(echo(end.meet()));
    expect_growth_below(before, 16 * mib);
  };
  const auto deaf = [](End& end) {
    end.peer = end.meet();
    Results reads;
    reads.start(end.peer.read(std::vector(20'000, Range{end.zeros(mib), end.offered()})));
    end.tell("asked");
    end.serve_until("never");
  };
  const auto client = [](End& end) {
    end.serve_until("met");
    end.serve_until("asked");
    freeze("deaf peer");
    end.peer = end.meet();
    end.context.sleep(100ms).wait();
    expect_echoes(end, end.peer, 100);
    end.peer.close().wait();
    kill_role("deaf peer");
  };
  play({role("server", server), role("deaf peer", deaf), role("client", client)});
}

/// Takes every descriptor that the process can still have.
std::vector<File> hoard_descriptors() {
  set_limit(RLIMIT_NOFILE, open_descriptors() + 64);
  std::vector<File> hoard;
  for (int copy = dup(STDERR_FILENO); copy >= 0; copy = dup(STDERR_FILENO)) hoard.emplace_back(copy, "dup");
  return hoard;
}

TEST_P(Limits, OnDescriptorsMakeAListenerNeitherSpinNorDie) {
  run_unconnected(
      [](End& server) {
        echo_for_everyone(server);
        server.serve_until("first served");
        std::vector<File> hoard = hoard_descriptors();
        server.tell("exhausted");
        server.serve_until("knocking");
        const auto before = processor_time();
        server.context.sleep(limit(30ms) + 270ms).wait();
        EXPECT_LT((processor_time() - before) / 1ms, (limit(30ms) + 30ms) / 1ms);
        hoard.clear();
        server.tell("recovered");
      },
      [](End& client) {
        client.peer = client.meet();
        expect_echoes(client, client.peer, 10);
        client.tell("first served");
        client.serve_until("exhausted");
        Results knocks;
        for (int i = 0; i < 3; ++i) knocks.start(client.context.connect(client.server_address()));
        expect_echoes(client, client.peer, 1);
        client.tell("knocking");
        client.serve_until("recovered");
        const auto start = Clock::now();
        client.serve_until(knocks);
        Connection another = client.meet();
        expect_echoes(client, another, 10);
        expect_within(start, limit(2s));
      });
}

TEST_P(SoftLimits, OnDescriptorsAreNamedWhenTheyStopAConnectOrAListen) {
  run_unconnected(echo_for_everyone, [](End& client) {
    const std::string address = client.server_address();
    const std::string own = address_on(client.transport);
    std::vector<File> hoard = hoard_descriptors();
    const Result<Connection> connected = client.context.connect(address).result();
    const Error listened = ending_of([&] { return client.context.listen(own); });
    hoard.clear();
    expect_mentions(expect_error(connected, Errc::limit_reached).what(), "ulimit -n");
    expect_mentions(expect_error(listened, Errc::limit_reached).what(), "ulimit -n");
    client.peer = client.meet();
    expect_echoes(client, client.peer, 1);
  });
}

}  // namespace
}  // namespace yonder::test
