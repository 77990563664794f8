// Who does the work: the standby thread, other event loops and other threads. And what it costs in allocations.
#include <poll.h>

#include "support/allocations.hpp"
#include "support/parts.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(AbsentTargets, Pair, with_every_pairing(on_every_transport()));
YONDER_TEST_GROUP(StandbyThreads, Pair, on_soft_device());
YONDER_TEST_GROUP(Loops, Pair, on_every_transport());
YONDER_TEST_GROUP(SteadyState, Pair, with_each_memory(on_every_transport()));

void use_every_way(End& client, const Remote& remote, std::size_t seed) {
  const Buffer copy = client.zeros(remote.size());
  client.peer.write(client.pattern(remote.size(), seed), remote).wait();
  client.peer.read(copy, remote).wait();
  EXPECT_TRUE(has_pattern(copy.bytes(), seed));
  if (!client.peer.capabilities().atomics) return;
  const std::uint64_t first = word_at(copy.bytes());
  EXPECT_EQ(client.peer.fetch_add(remote, 1).wait(), first);
  EXPECT_EQ(client.peer.compare_swap(remote, first + 1, first).wait(), first + 1);
}

Task<> block_inside_a_coroutine(Context& context) {
  co_await context.sleep(1ms);
  announce("blocks");
  sleep_until("served while it blocks");
}

TEST_P(AbsentTargets, AreServedWhileTheySleepComputeOrBlockInACoroutine) {
  run(
      [](End& server) {
        const Buffer memory = server.zeros(mib);
        server.offer(memory);
        announce("sleeps");
        server.stay_away_until("served while it sleeps");
        announce("computes");
        while (!announced("served while it computes")) continue;
        server.context.run(block_inside_a_coroutine(server.context));
        server.context.poll();
        EXPECT_TRUE(has_pattern(memory.bytes(), 3));
      },
      [](End& client) {
        const Remote remote = client.offered();
        std::size_t seed = 0;
        for (const std::string absence : {"sleeps", "computes", "blocks"}) {
          client.serve_until(absence);
          const auto start = Clock::now();
          use_every_way(client, remote, ++seed);
          expect_within(start, limit(2s));
          client.tell("served while it " + absence);
        }
      });
}

void offer_and_leave(End& server) {
  server.offer(server.zeros(large_message, Memory::adopted));
  server.peer.receive().wait();
  announce("away");
  server.stay_away_until("come back");
  server.expect_working();
}

Remote offered_by_one_who_left(End& client) {
  const Remote remote = client.offered();
  client.peer.send("leave").wait();
  client.serve_until("away");
  return remote;
}

TEST_P(StandbyThreads, ThatAlwaysWaitServeAnAbsentTarget) {
  settings.context.standby = Standby::always;
  run(offer_and_leave, [](End& client) {
    const Remote remote = offered_by_one_who_left(client);
    for (std::size_t i = 0; i < scaled(100); ++i) use_every_way(client, remote, i);
    client.tell("come back");
    client.expect_working();
  });
}

TEST_P(StandbyThreads, ThatAreOffLeaveThePeerWaitingUntilTheTargetReturns) {
  settings.context.standby = Standby::off;
  run(offer_and_leave, [](End& client) {
    const Remote remote = offered_by_one_who_left(client);
    Results read;
    read.start(client.peer.read(client.zeros(8), remote));
    client.context.sleep(50ms).wait();
    EXPECT_EQ(read.ended(), 0U);
    client.tell("come back");
    client.serve_until(read);
    expect_success(read[0]);
    client.expect_working();
  });
}

TEST_P(StandbyThreads, HandOverAgainAndAgainUnderTraffic) {
  run(
      [](End& server) {
        server.offer(server.zeros(large_message, Memory::adopted));
        // Absences on both sides of the time after which the standby thread takes over.
        for (std::size_t i = 0; i < scaled(100); ++i) {
          std::this_thread::sleep_for(i % 9 * 500us);
          server.context.poll();
        }
        server.tell("enough");
      },
      [](End& client) {
        const Remote remote = client.offered();
        for (std::size_t seed = 0; !announced("enough") && !HasFailure(); ++seed)
          use_every_way(client, remote, seed);
      });
}

TEST_P(StandbyThreads, ThatAlwaysWaitCutIntoBurstsOfSmallOperations) {
  settings.context.standby = Standby::always;
  const auto bursts = [](End& end) {
    end.offer(end.zeros(8, Memory::pool));
    const Remote word = end.offered();
    std::uint64_t added = 0;
    // Long enough to earn the gate's bias, with absences in which to lose it.
    for (std::size_t burst = 0; burst < scaled(12); ++burst) {
      for (int i = 0; i < 300; ++i) ASSERT_EQ(end.peer.fetch_add(word, 1).wait(), added++);
      end.expect_working();
      std::this_thread::sleep_for(burst % 4 * 1ms);
    }
  };
  run(bursts, bursts);
}

TEST_P(StandbyThreads, ServeWhatIsSharedAndSentAfterARunOfSleepingCalls) {
  settings.context.spin = {};
  static constexpr int calls = 20;
  run(
      [](End& server) {
        for (int i = 0; i < calls; ++i) server.peer.send(server.peer.receive().wait().bytes()).wait();
        const Buffer memory = server.pattern(page, 1);
        const Grant grant = server.domain.share(memory, Access::read).wait();
        server.context.post([&] {
          // The second is held back for the end of the turn.
          server.peer.send("first").then([](const Result<>&) {});
          server.peer.send(grant.remote().encode()).then([](const Result<>&) {});
          sleep_until("read");
        });
        server.serve_until("read");
      },
      [](End& client) {
        for (int i = 0; i < calls; ++i) {
          client.peer.send("call").wait();
          client.peer.receive().wait();
        }
        client.peer.receive().wait();
        const Buffer into = client.zeros(page);
        client.peer.read(into, Remote::decode(client.peer.receive().wait())).wait();
        EXPECT_TRUE(has_pattern(into.bytes(), 1));
        announce("read");
      });
}

TEST_P(StandbyThreads, SendWhatAnAbsentInitiatorHasStarted) {
  run(
      [](End& server) {
        const Buffer memory = server.zeros(8 * mib, Memory::adopted);
        server.offer(memory);
        for (int i = 0; i < 10; ++i) server.peer.receive().wait();
        EXPECT_TRUE(has_pattern(memory.bytes(), 1));
      },
      [](End& client) {
        const Remote remote = client.offered();
        Results results;
        results.start(client.peer.write(client.pattern(8 * mib, 1), remote));
        for (int i = 0; i < 10; ++i) results.start(client.peer.send("behind the write"));
        sleep_until("server done");
        EXPECT_EQ(results.ended(), 0U) << "a callback ran outside the loop";
        client.serve_until(results);
        EXPECT_TRUE(results.failures().empty());
      });
}

Task<> accept_and_echo(Listener& listener, bool& done) {
  co_await echo(co_await listener.accept());
  done = true;
}

TEST_P(Loops, OfAnotherLibraryCanDriveAContextByItsDescriptor) {
  run_unconnected(
      [](End& server) {
        bool done = false;
        pollfd watched{.fd = server.context.descriptor(), .events = POLLIN, .revents = 0};
        server.context.spawn(accept_and_echo(*server.listener, done));
        while (!done) {
          ASSERT_EQ(poll(&watched, 1, static_cast<int>(limit(2s).count())), 1) << "a wake-up was lost";
          server.context.poll();
        }
      },
      [](End& client) {
        client.peer = client.meet();
        expect_echoes(client, client.peer, scaled(500));
        client.context.sleep(20ms).wait();
        client.peer.close().wait();
      });
}

TEST_P(Loops, ThatNeverSpinLoseNoWakeUp) {
  settings.context.spin = 0us;
  run([](End& server) { server.context.run(echo(std::move(server.peer))); },
      [](End& client) {
        expect_echoes(client, client.peer, scaled(3000));
        client.peer.close().wait();
      });
}

TEST_P(Loops, OfSeveralThreadsShareOneListenerAndOneDomain) {
  static constexpr std::size_t threads = 3;
  settings.server.manual_accept = true;
  run_unconnected(
      [](End& server) {
        const Buffer memory = server.zeros(threads * large_message);
        const Grant share = server.domain.share(memory, all_rights).wait();
        std::vector<std::jthread> workers;
        workers.reserve(threads);
        for (std::size_t i = 0; i < threads; ++i) {
          workers.emplace_back([&, request = server.listener->next_request().wait()]() mutable {
            Context own(server.domain);
            Connection peer = own.accept(std::move(request)).wait();
            peer.send(share.remote().encode()).wait();
            own.run(echo(std::move(peer)));
          });
        }
        workers.clear();
        for (std::size_t i = 0; i < threads; ++i) {
          EXPECT_TRUE(has_pattern(memory.bytes().subspan(i * large_message, large_message), 1));
        }
      },
      [](End& client) {
        const std::string address = client.server_address();
        const Buffer source = client.pattern(large_message, 1);
        const auto visit = [&](std::size_t index) {
          Context own(client.domain);
          Connection peer = own.connect(address).wait();
          const Remote part = Remote::decode(peer.receive().wait()).slice(index * large_message, large_message);
          for (std::size_t i = 0; i < scaled(30); ++i) {
            peer.write(source, part).wait();
            expect_echoes(client, peer, 10);
          }
          peer.close().wait();
        };
        const std::array<std::jthread, threads> all{std::jthread(visit, 0), std::jthread(visit, 1),
                                                    std::jthread(visit, 2)};
      });
}

Task<> transfer_every_way(Connection& peer, const Buffer& local, const Remote& remote, std::size_t rounds) {
  const std::stop_token never;
  const Buffer small = local.slice(0, 8);
  const std::array ranges{Range{small, remote}, Range{local, remote}};
  for (std::size_t i = 0; i < rounds; ++i) {
    co_await peer.write(local, remote).within(1h);
    co_await peer.read(small, remote).until(never);
    co_await peer.write(ranges);
    co_await peer.batch().write(small, remote).read(local, remote).post();
    if (peer.capabilities().atomics) co_await peer.fetch_add(remote, 1);
    peer.write(small, remote).then([](const Result<>&) {});
    co_await peer.send(small);
    co_await peer.receive();
    co_await peer.send("plain bytes");
    co_await peer.receive_into(local);
    co_await peer.send(local);
    co_await peer.receive();
    co_await peer.write(local, remote, small.bytes());
    co_await peer.receive();
  }
}

TEST_P(SteadyState, AllocatesNothingAtEitherEnd) {
  // The warm-up has to use each of the 32 places for a large message once.
  const std::size_t rounds = 32 + scaled(300);
  run(
      [&](End& server) {
        server.offer(server.zeros(large_message));
        std::size_t before = 0;
        for (std::size_t i = 0; i < 2 * 4 * rounds; ++i) {
          if (i == 4 * rounds) before = allocations();
          server.peer.send(server.peer.receive().wait()).wait();
        }
        EXPECT_EQ(allocations() - before, 0U);
      },
      [&](End& client) {
        const Remote remote = client.offered();
        const Buffer local = client.zeros(large_message);
        Task<> measured = transfer_every_way(client.peer, local, remote, rounds);
        client.context.run(transfer_every_way(client.peer, local, remote, rounds));
        const std::size_t before = allocations();
        client.context.run(std::move(measured));
        EXPECT_EQ(allocations() - before, 0U);
      });
}

}  // namespace
}  // namespace yonder::test
