// Anything may be destroyed at any time, and a long life leaves nothing behind.
#include <thread>

#include "faults/holdings.hpp"
#include "support/parts.hpp"
#include "support/resources.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Destruction, Pair, on_every_transport());
YONDER_TEST_GROUP(LastMessages, Pair, on_soft_device());
YONDER_TEST_GROUP(LastMessagesOnIwarp, Pair, on({Transport::iwarp}));
YONDER_TEST_GROUP(LongRuns, Pair, with_each_memory(on_every_transport()));

/// Gives `part` an end of its own, and checks that all is gone within a second of its return.
void expect_clean_exit(const End& model, FunctionView<void(End&)> part, Place place = Place::current()) {
  const auto action = [&] {
    auto end = std::make_unique<End>(model.settings, model.transport, model.memory);
    part(*end);
    const auto start = Clock::now();
    end.reset();
    expect_within(start, limit(1s), place);
  };
  expect_no_leak(action, place);
}

TEST_P(Destruction, OfAConnectionInItsOwnCallbacksIsSafe) {
  run_unconnected(echo_for_everyone, [](End& client) {
    expect_clean_exit(client, [](End& end) {
      const auto destroy = [&end](const auto& /*news*/) { end.peer = {}; };
      for (int way = 0; way < 4; ++way) {
        end.peer = end.meet();
        Results others;
        if (way == 0) end.peer.on_state_change(destroy);
        if (way == 1) end.peer.on_disconnect(destroy);
        if (way == 2) end.peer.send("hello").then(destroy);
        if (way == 3) end.peer.read(end.zeros(8), Remote(8, 8, 1)).then(destroy);
        others.start(end.peer.closed());
        if (way < 2) others.start(end.peer.close());
        end.serve_until([&] { return !end.peer && others.all_ended(); });
      }
    });
  });
}

TEST_P(Destruction, AtEachStageOfAConnectLeavesNothing) {
  run_unconnected(echo_for_everyone, [](End& client) {
    const std::string address = client.server_address();
    // First to its end, which makes what the process keeps once for all connections.
    expect_clean_exit(client, [](End& end) { end.peer = end.meet(); });
    for (const auto pause : {0us, 30us, 100us, 300us, 1000us, 3000us}) {
      expect_clean_exit(client, [&](End& end) {
        end.context.connect(address).then([](const Result<Connection>& result) { expect_success(result); });
        for (const auto later = Clock::now() + pause; Clock::now() < later;) end.context.poll();
      });
    }
    client.peer = client.meet();
    expect_echoes(client, client.peer, 1);
  });
}

TEST_P(Destruction, DoesNotWaitForAFrozenPeer) {
  run_unconnected(echo_for_everyone, [](End& client) {
    expect_clean_exit(client, [](End& end) {
      thaw("server");
      end.peer = end.meet();
      Connection idle = end.meet();
      const Buffer adopted = end.zeros(large_message, Memory::adopted);
      end.grants.push_back(end.peer.grant(adopted, all_rights).wait());
      freeze("server");
      Results results;
      results.start(end.peer.send(adopted));
      results.start(end.peer.receive());
      end.context.connect(end.server_address()).then([](const Result<Connection>&) {});
      end.context.sleep(5ms).wait();
      const auto start = Clock::now();
      end.peer = {};
      idle = {};
      end.serve_until(results);
      expect_within(start, limit(1s));
    });
    thaw("server");
  });
}

/// Few enough that no send waits for a frozen peer. On iwarp, they are more than that peer's socket takes.
std::size_t last_messages(const End& end) { return end.transport == Transport::iwarp ? 240 : 8; }

void send_to_a_frozen_server(End& client) {
  freeze("server");
  for (std::size_t i = 0; i < last_messages(client); ++i) client.peer.send(client.pattern(8000, i)).wait();
}

TEST_P(LastMessages, ArriveThoughTheirContextIsDestroyedAtOnce) {
  for (const Mode mode : {Mode::managed, Mode::plain}) {
    settings.both({.mode = mode});
    run_unconnected(
        [](End& server) {
          server.peer = server.meet();
          server.peer.send(server.peer.receive().wait()).wait();
          for (std::size_t i = 0; i < last_messages(server); ++i) {
            ASSERT_TRUE(has_pattern(server.peer.receive().wait(), i));
            // A closed socket would answer this with a reset.
            if (i == 0) std::ignore = server.peer.send(server.zeros(1)).result();
          }
        },
        [](End& model) {
          std::jthread thawing;
          End client(model.settings, model.transport, model.memory);
          client.peer = client.meet();
          // After a round trip, no send waits behind the keepalive's first probe.
          client.peer.send(client.zeros(1)).wait();
          client.peer.receive().wait();
          send_to_a_frozen_server(client);
          thawing = std::jthread([] {
            std::this_thread::sleep_for(20ms);
            thaw("server");
          });
        });
  }
}

TEST_P(LastMessages, ThatAPlainPeerNeverTakesDoNotKeepADestroyedConnection) {
  settings.both({.mode = Mode::plain, .receive_size = mib, .keepalive = 500ms, .survive_deadlines = true});
  run(just_serve, [](End& client) {
    freeze("server");
    const Buffer message = client.zeros(mib);
    while (client.peer.send(message).within(20ms).result()) {
    }
    const std::size_t descriptors = Holdings::now().descriptors;
    client.peer = {};
    client.serve_until([&] { return Holdings::now().descriptors < descriptors; });
    thaw("server");
  });
}

TEST_P(LastMessagesOnIwarp, ThatAResetLosesFailAPlainClose) {
  settings.both({.mode = Mode::plain});
  run(just_serve, [](End& client) {
    send_to_a_frozen_server(client);
    Results closed;
    closed.start(client.peer.close());
    client.context.poll();
    kill_role("server");
    client.serve_until(closed);
    expect_error(closed[0], Errc::peer_lost);
  });
}

/// One of everything, with the connection brought into `state`, and each under an owner of its own.
std::vector<std::shared_ptr<void>> one_of_everything(Transport transport, State state, const Mapping& memory) {
  const auto domain = std::make_shared<Domain>(DomainOptions{.grants = grant_method()});
  const auto context = std::make_shared<Context>(*domain);
  std::vector<std::shared_ptr<void>> all{domain, context};
  const auto keep = [&all]<class T>(T thing) -> T& {
    all.push_back(std::make_shared<T>(std::move(thing)));
    return *static_cast<T*>(all.back().get());
  };
  Listener& listener = keep(context->listen(address_on(transport)));
  Connection& near = keep(context->connect(listener.address()).wait());
  Connection& far = keep(listener.accept().wait());
  keep(context->connect(listener.address()).wait());
  Listener& manual = keep(context->listen(address_on(transport), {.manual_accept = true}));
  context->connect(manual.address()).then([](const Result<Connection>&) {});
  keep(manual.next_request().wait());

  const Buffer& pooled = keep(context->allocate(large_message));
  const Buffer& adopted = keep(context->adopt(memory.bytes()));
  const Remote remote = keep(far.grant(adopted, all_rights).wait()).remote();
  keep(domain->share(pooled, all_rights).wait());
  near.send(pooled).wait();
  keep(far.receive().wait());
  keep(near.send(pooled));
  near.read(pooled, remote).then([](const Result<>&) {});
  far.receive().then([](const Result<Message>&) {});

  if (state == State::flushing) near.close().then([](const Result<>&) {});
  if (state == State::closed) near.close().wait();
  if (state == State::error)
    expect_access_refused(transport, ending_of(near.read(pooled, Remote(8, large_message, 1))));
  return all;
}

TEST_P(Destruction, InAnyOrderAndAnyStateLeavesNothing) {
  alone([transport = GetParam().transport] {
    const Mapping memory(large_message);
    std::mt19937 random(1);
    expect_no_leak([&] {
      for (std::size_t round = 0; round < scaled(15); ++round) {
        for (const State state : {State::connected, State::flushing, State::closed, State::error}) {
          std::vector<std::shared_ptr<void>> all = one_of_everything(transport, state, memory);
          const std::weak_ptr context = std::static_pointer_cast<Context>(all[1]);
          std::ranges::shuffle(all, random);
          const auto start = Clock::now();
          for (; !all.empty(); all.pop_back()) {
            if (const auto alive = context.lock(); alive && round % 2 == 0) alive->poll();
          }
          expect_within(start, limit(1s));
        }
      }
    });
  });
}

/// Runs `round` a tenth of `count` times, and checks that the rest make the process no larger.
void expect_flat(End& end, std::size_t count, FunctionView<void()> round) {
  for (std::size_t i = 0; i <= count / 10; ++i) round();
  Holdings before = Holdings::now();
  const std::size_t resident = resident_bytes();
  const std::uint64_t pool = end.domain.pool_statistics().bytes_total;
  for (std::size_t i = 0; i < count; ++i) round();
  // The next connection may have come already, and the last may not have gone.
  before.descriptors += 8;
  before.mappings += 8;
  before.allocations += 100;
  expect_no_more_than(before);
  EXPECT_LE(end.domain.pool_statistics().bytes_total, pool + 16 * mib);
  // The sanitizers keep freed memory.
  EXPECT_TRUE(sanitized || resident_bytes() < resident + 8 * mib) << resident << " grew to " << resident_bytes();
}

TEST_P(LongRuns, OfTransfersKeepMemoryFlat) {
  const std::size_t batches = scaled(full_size() ? 10'000 : 1000);
  settings.patience = 120s;
  run(
      [&](End& server) {
        const Buffer memory = server.zeros(page);
        expect_flat(server, batches, [&] {
          server.offer(memory);
          server.peer.receive().wait();
          server.grants.clear();
        });
      },
      [&](End& client) {
        const Buffer local = client.zeros(64);
        expect_flat(client, batches, [&] {
          const Remote remote = client.offered();
          Batch batch = client.peer.batch();
          for (int i = 0; i < 50; ++i) batch.write(local, remote).read(client.context.allocate(100), remote);
          batch.post().wait();
          client.peer.send("done").wait();
        });
      });
}

TEST_P(LongRuns, OfConnectsAndClosesKeepDescriptorsAndMemoryFlat) {
  const std::size_t count = scaled(full_size() ? 10'000 : 400);
  settings.patience = 120s;
  const auto meet_again_and_again = [&](End& end) {
    const Buffer memory = end.zeros(page);
    const Buffer source = end.zeros(page);
    expect_flat(end, count, [&] {
      end.peer = end.meet();
      end.offer(memory);
      end.peer.write(source, end.offered()).wait();
      end.expect_working();
      end.peer.close().wait();
      end.grants.clear();
    });
  };
  run_unconnected(meet_again_and_again, meet_again_and_again);
}

}  // namespace
}  // namespace yonder::test
