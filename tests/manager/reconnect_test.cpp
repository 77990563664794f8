#include "managers.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Disconnects, OnTransport, on_every_transport());

constexpr ReconnectOptions quickly{.enabled = true, .first_pause = 2ms, .longest_pause = 20ms};

void await_status(const ConnectionManager& manager, ConnectionId id, Status status) {
  sleep_until([&] { return manager.info(id).status == status; });
}

TEST_P(Disconnects, KeepTheIdUntilItIsClosed) {
  alone([] {
    Gathered<ConnectionInfo> changes;
    const ManagerPair pair(any_port(), {.on_change = changes.sink()});
    pair.server.close(pair.to_client).wait();
    const ConnectionInfo change = changes.take(1).at(0);
    EXPECT_TRUE(change.id == pair.to_server && change.status == Status::ended);
    expect_error(change.cause, Errc::closed);
    expect_call_fails(pair.client.send(pair.to_server, "late"), Errc::closed);
    EXPECT_EQ(pair.client.statistics().connections, 0U);
    pair.client.close(pair.to_server).wait();
    EXPECT_TRUE(pair.client.connections().empty());
  });
}

TEST_P(Disconnects, FreeTheIdOnRequestButOnlyAfterItsLastMessage) {
  alone([] {
    Gathered<ConnectionId> accepted;
    const ConnectionManager server({.free_when_disconnected = true, .on_accept = accepted.sink()});
    const ConnectionManager client;
    const std::string address = server.listen(any_port());
    expect_call_fails(server.accept(), Errc::invalid_state);
    client.close(client.connect(address).wait().connection).wait();
    accepted.take(1);
    sleep_until([&] { return server.connections().empty(); });

    const ConnectionId talker = client.connect(address).wait().connection;
    const std::vector<std::string> messages{"small", std::string(100'000, 'x')};
    for (const std::string& text : messages) client.send(talker, text).wait();
    client.close(talker).wait();
    const ConnectionId id = accepted.take(1).at(0);
    await_status(server, id, Status::ended);
    expect_call_fails(server.send(id, "a failure loses nothing"), Errc::closed);
    for (const std::string& text : messages) EXPECT_TRUE(server.receive(id).wait().message.text() == text);
    EXPECT_TRUE(server.connections().empty());
    sleep_until([&] { return server.domain().pool_statistics().bytes_in_use == 0; });
    EXPECT_EQ(server.statistics().receives, 2U);
  });
}

TEST_P(Disconnects, AreBridgedUnderOneIdWithNothingLostOrOutOfOrder) {
  alone([] {
    Gathered<ConnectionInfo> changes;
    Gathered<Completion> sent;
    const ManagerPair pair(any_port(), {.reconnect = quickly, .on_change = changes.sink()});
    const auto& [server, client, address, id, first, memory, grant] = pair;
    server.send(first, "before").wait();
    server.stop_listening(address);
    server.close(first).wait();
    await_status(client, id, Status::reconnecting);
    for (int i = 0; i < 20; ++i) client.send(id, std::to_string(i)).then(sent.sink());
    EXPECT_EQ(expect_call_fails(client.send(id, "never").within(1ms), Errc::timed_out).outcome(),
              Outcome::not_started);
    sleep_until([&] { return pair.client.statistics(pair.to_server).retries >= 3; });
    EXPECT_EQ(sent.size(), 0U);

    server.listen(address);
    const ConnectionId second = server.accept().wait().connection;
    for (int i = 0; i < 20; ++i) EXPECT_EQ(server.receive(second).wait().message.text(), std::to_string(i));
    server.send(second, "after").wait();
    EXPECT_EQ(client.receive(id).wait().message.text(), "before");
    EXPECT_EQ(client.receive(id).wait().message.text(), "after");
    for (const Completion& done : sent.take(20)) expect_success(done.status);
    const std::vector<ConnectionInfo> seen = changes.take(2);
    EXPECT_TRUE(seen.at(0).status == Status::reconnecting && seen.at(1).status == Status::connected &&
                !seen.at(1).cause);
    const Statistics counted = client.statistics(id);
    EXPECT_EQ(std::tuple(counted.sends, counted.receives, counted.connections, counted.connections_made),
              std::tuple(20, 2, 1, 2));
  });
}

TEST_P(Disconnects, BackOffAndGiveUpAfterTheLastAttempt) {
  alone([] {
    const ManagerPair pair(any_port(), {.reconnect = {.enabled = true, .first_pause = 20ms, .max_attempts = 3}});
    auto held = pair.client.receive(pair.to_server).future();
    pair.server.stop_listening(pair.address);
    const Clock::time_point start = Clock::now();
    pair.server.close(pair.to_client).wait();
    expect_mentions(expect_error(held.get().status, Errc::refused).what(), "after 3 attempts");
    EXPECT_GE(Clock::now() - start, (20ms + 40ms + 80ms) / 2);
    EXPECT_EQ(pair.client.statistics(pair.to_server).retries, 3U);
    EXPECT_TRUE(pair.client.info(pair.to_server).status == Status::ended);
  });
}

TEST_P(Disconnects, FailCallsThatAreNotToBeHeldAndEndWithAClose) {
  alone([] {
    for (const bool hold : {false, true}) {
      ReconnectOptions options = quickly;
      options.hold_calls = hold;
      const ManagerPair pair(any_port(), {.reconnect = options});
      pair.server.send(pair.to_client, "unread").wait();
      pair.server.stop_listening(pair.address);
      pair.server.close(pair.to_client).wait();
      await_status(pair.client, pair.to_server, Status::reconnecting);
      auto sent = pair.client.send(pair.to_server, "nowhere").future();
      if (!hold) sent.wait();
      EXPECT_EQ(pair.client.receive(pair.to_server).wait().message.text(), "unread");
      pair.client.close(pair.to_server).wait();
      expect_error(sent.get().status, Errc::closed);
      EXPECT_TRUE(pair.client.connections().empty());
    }
  });
}

TEST_P(Disconnects, EndASessionSoThatItsKeysCannotHarmTheNextConnection) {
  alone([] {
    ManagerPair pair(any_port(), {.reconnect = quickly});
    const ConnectionManager& client = pair.client;
    const ConnectionId id = pair.to_server;
    const Buffer page = client.allocate(8);
    const auto greet = [&] {
      pair.server.send(pair.to_client, pair.open(8).encode()).wait();
      pair.server.send(pair.to_client, "second").wait();
    };
    expect_call_fails(client.greeting(id).within(1ms), Errc::timed_out);
    greet();
    const Completion old = client.greeting(id).wait();
    EXPECT_EQ(client.greeting(id).wait().message.text(), old.message.text());
    EXPECT_EQ(client.info(id).session, old.session);
    EXPECT_EQ(client.read(old.session, page, Remote::decode(old.message)).wait().connection, id);
    EXPECT_EQ(client.receive(old.session).wait().message.text(), "second");

    auto never_held = client.receive(old.session).future();
    pair.server.close(pair.to_client).wait();
    expect_error(never_held.get().status, Errc::closed);
    auto fresh = client.greeting(id).future();
    pair.to_client = pair.server.accept().wait().connection;
    greet();
    const Completion keys = fresh.get();
    const Error refusal =
        expect_call_fails(client.read(old.session, page, Remote::decode(old.message)), Errc::closed);
    EXPECT_TRUE(refusal.scope() == Scope::connection && refusal.outcome() == Outcome::not_started);
    client.read(keys.session, page, Remote::decode(keys.message)).wait();
    EXPECT_EQ(client.receive(id).wait().message.text(), "second");
    EXPECT_EQ(client.statistics(id).connections_made, 2U);

    pair.server.stop_listening(pair.address);
    pair.server.close(pair.to_client).wait();
    await_status(client, id, Status::reconnecting);
    expect_call_fails(client.greeting(keys.session), Errc::closed);
    expect_call_fails(client.close(keys.session), Errc::closed);
    EXPECT_EQ(client.info(id).status, Status::reconnecting);
    auto never_greeted = client.greeting(id).future();
    client.close(id).wait();
    expect_error(never_greeted.get().status, Errc::closed);
  });
}

TEST_P(Disconnects, BeforeTheFirstGreetingIsAskedForLeaveNoOldGreetingAmongTheMessages) {
  alone([] {
    ManagerPair pair(any_port(), {.reconnect = quickly});
    pair.server.send(pair.to_client, "old keys").wait();
    pair.server.close(pair.to_client).wait();
    pair.to_client = pair.server.accept().wait().connection;
    for (const char* text : {"new keys", "data"}) pair.server.send(pair.to_client, text).wait();
    pair.client.send(pair.to_server, "on the new connection").wait();
    EXPECT_EQ(pair.client.greeting(pair.to_server).wait().message.text(), "new keys");
    EXPECT_EQ(pair.client.receive(pair.to_server).wait().message.text(), "data");
  });
}

// A shm initiator does an atomic by itself, so only on TCP can one be caught in flight.
YONDER_TEST_GROUP(Reconnects, OnTransport, on({Transport::iwarp}));

TEST_P(Reconnects, RepeatWhatHadNotStartedAndNothingWhoseOutcomeIsUnknown) {
  constexpr std::size_t messages = 100;
  const auto first_server = [] {
    const ConnectionManager manager;
    announce("address", manager.listen(any_port()));
    manager.accept().wait();
    announce("accepted");
    sleep_until("never");
  };
  const auto client = [] {
    const ConnectionManager manager({.connection = {.send_depth = 8}, .reconnect = quickly});
    const std::string address = sleep_until("address");
    const ConnectionId id = manager.connect(address).wait().connection;
    sleep_until("accepted");
    freeze("server");
    // The atomic is never answered, and holds up the completions behind it until the send queue is full.
    auto stuck = manager.fetch_add(id, Remote(8, 8, 1), 1).future();
    std::vector<std::future<Completion>> sends;
    for (std::size_t i = 0; i < messages; ++i) sends.push_back(manager.send(id, std::to_string(i)).future());
    sleep_until([&] { return manager.statistics(id).waiting >= messages - 8; });
    kill_role("server");
    EXPECT_EQ(ending_of(stuck.get().status).outcome(), Outcome::unknown);

    const ConnectionManager second;
    second.listen(address);
    const ConnectionId accepted = second.accept().wait().connection;
    std::size_t repeated = 0;
    for (std::size_t i = 0; i < messages; ++i) {
      if (const Completion done = sends[i].get(); !done.status) {
        EXPECT_EQ(done.status.error().outcome(), Outcome::unknown);
        EXPECT_EQ(repeated, 0U);
      } else {
        EXPECT_EQ(second.receive(accepted).wait().message.text(), std::to_string(i));
        ++repeated;
      }
    }
    EXPECT_TRUE(repeated >= messages - 8 && repeated < messages) << repeated;
    EXPECT_GT(manager.statistics(id).retries, repeated);
    EXPECT_EQ(manager.statistics(id).atomics, 1U);
    manager.close(id).wait();
    expect_call_fails(second.receive(accepted), Errc::closed);
  };
  play({{"server", first_server}, {"client", client}});
}

}  // namespace
}  // namespace yonder::test
