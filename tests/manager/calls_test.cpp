#include <latch>
#include <set>

#include "managers.hpp"
#include "support/resources.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Calls, OnTransport, on_every_transport());

LocalRange range_of(const Buffer& buffer) {
  return {reinterpret_cast<std::uintptr_t>(buffer.data()), buffer.size(), buffer.local_key()};
}

TEST_P(Calls, MovePagesByOffsetsThatTheyHaveCopied) {
  alone([] {
    ManagerPair pair(any_port());
    const Remote remote = pair.open(64);
    const Buffer local = pair.client.allocate(32);
    fill_pattern(local.bytes(), 1);
    std::vector<std::uint64_t> here{0, 8};
    std::vector<std::uint64_t> there{40, 16};
    Call write = pair.client.write_pages(pair.to_server, local, remote, {8, here, there}, bytes_of("stored"));
    here = {16, 24};
    EXPECT_EQ(write.wait().bytes, 16U);
    EXPECT_EQ(pair.server.receive(pair.to_client).wait().message.text(), "stored");
    pair.client.read_pages(pair.to_server, local, remote, {8, here, there}).wait();
    EXPECT_TRUE(has_pattern(local.bytes().subspan(16), 1));
  });
}

TEST_P(Calls, SayWhatTheyDidAndHowLongItTook) {
  alone([] {
    ManagerPair pair(any_port(), {.threads = 2});
    const auto& [server, client, address, id, to_client, memory, grant] = pair;
    const Remote remote = pair.open(page);
    const Buffer out = client.allocate(1000);
    const Buffer in = client.allocate(1000);
    fill_pattern(out.bytes(), 1);
    const auto check = [&pair](Call call, CallKind kind, std::uint64_t bytes) {
      const Clock::time_point start = Clock::now();
      Completion done = call.wait();
      EXPECT_EQ(to_string(done.operation), to_string(kind));
      EXPECT_EQ(done.connection, pair.to_server);
      EXPECT_EQ(done.bytes, bytes) << to_string(kind);
      EXPECT_TRUE(done.time > 0ns && done.time <= Clock::now() - start);
      return done;
    };
    check(client.write(id, out, remote), CallKind::write, 1000);
    check(client.read(id, in, remote), CallKind::read, 1000);
    EXPECT_TRUE(has_pattern(in.bytes(), 1));

    const std::vector<Range> halves{{out.slice(0, 500), remote.slice(2500, 500)},
                                    {out.slice(500, 500), remote.slice(3000, 500)}};
    check(client.write(id, halves, bytes_of("there")), CallKind::write, 1000);
    EXPECT_TRUE(server.receive(to_client).wait().message.is_notice());
    fill_with(out.bytes(), 0);
    check(client.read(id, halves), CallKind::read, 1000);
    EXPECT_TRUE(has_pattern(out.bytes(), 1));

    std::vector<std::byte> large(100'000);
    fill_pattern(large, 2);
    check(client.send(id, large), CallKind::send, large.size());
    EXPECT_TRUE(has_pattern(server.receive(to_client).wait().message, 2));
    for (const char* text : {"first", "second"}) server.send(to_client, text).wait();
    EXPECT_EQ(check(client.receive(id), CallKind::receive, 5).message.text(), "first");
    check(client.receive(id, in), CallKind::receive, 6);
    EXPECT_EQ(text_of(in.bytes().first(6)), "second");

    EXPECT_EQ(client.info(id).transport, GetParam().transport);
    if (!client.info(id).capabilities.atomics) return report_left_out("atomics");
    const Remote word = pair.open(8, Access::atomic);
    EXPECT_EQ(check(client.fetch_add(id, word, 5), CallKind::fetch_add, 8).value, 0U);
    EXPECT_EQ(check(client.compare_swap(id, word, 5, 9), CallKind::compare_swap, 8).value, 5U);
    EXPECT_EQ(client.fetch_add(id, word, 0).wait().value, 9U);
  });
}

TEST_P(Calls, TakePlainNumbersButOnlyThoseOfLiveMemory) {
  alone([] {
    ManagerPair pair(any_port());
    const ConnectionManager& client = pair.client;
    const Remote granted = pair.open(page);
    const Remote remote(granted.address(), granted.size(), granted.key());
    std::vector<std::byte> own(page);
    Buffer adopted = client.domain().adopt(std::span(own));
    Buffer pooled = client.allocate(page);
    fill_pattern(pooled.bytes(), 3);
    const LocalRange from = range_of(pooled);
    const LocalRange into = range_of(adopted);
    client.write(pair.to_server, from, remote).wait();
    client.read(pair.to_server, into, remote).wait();
    EXPECT_TRUE(has_pattern(own, 3));
    client.send(pair.to_server, LocalRange{from.address + 10, 20, from.key}).wait();
    pair.server.receive(pair.to_client, range_of(pair.memory)).wait();
    EXPECT_TRUE(has_pattern(pair.memory.bytes().first(20), 3, 10));

    const auto refused = [&](const LocalRange& range) {
      expect_harmless(client.write(pair.to_server, range, remote).result().status, Errc::local_access);
    };
    refused({from.address + 1, page, from.key});
    refused({from.address - 1, 1, from.key});
    refused({from.address + 1, UINT64_MAX, from.key});
    refused({from.address, 8, into.key});
    refused({from.address, 8, 0});
    refused(range_of(pair.memory));
    adopted = {};
    refused(into);
    const std::uint64_t frees = client.domain().pool_statistics().frees;
    pooled = {};
    sleep_until([&] {
      return client.domain().pool_statistics().frees > frees &&
             ending_of([&] { return client.domain().resolve(from); }).code();
    });
    pooled = client.allocate(page);
    EXPECT_NE(pooled.local_key(), from.key);
    refused(from);
    client.write(pair.to_server, range_of(pooled), remote).wait();
  });
}

TEST_P(Calls, OnAStaleIdFailAndNeverReachAnotherConnection) {
  alone([] {
    const ManagerPair pair(any_port());
    pair.client.close(pair.to_server).wait();
    EXPECT_TRUE(pair.client.connections().empty());
    const ConnectionId fresh = pair.client.connect(pair.address).wait().connection;
    for (const ConnectionId stale :
         {pair.to_server, pair.to_client, ConnectionId::none, ConnectionId{UINT64_MAX}}) {
      expect_mentions(expect_call_fails(pair.client.send(stale, "lost"), Errc::invalid_argument).what(), "stale");
      expect_call_fails(pair.client.close(stale), Errc::invalid_argument);
      expect_error([&] { return pair.client.statistics(stale); }, Errc::invalid_argument);
      expect_error([&] { return pair.client.info(stale); }, Errc::invalid_argument);
    }
    pair.client.send(fresh, "kept").wait();
    EXPECT_EQ(pair.server.receive(pair.server.accept().wait().connection).wait().message.text(), "kept");
    EXPECT_EQ(pair.client.connections(), std::vector{fresh});
  });
}

YONDER_TEST_GROUP(Managers, OnTransport, on({Transport::shm}));

TEST_P(Managers, ResumeATaskInItsOwnContextAndAnyOtherCoroutineOnAWorker) {
  alone([] {
    const ManagerPair pair(any_port(), {.workers = 1});
    Context context;
    context.run([](const ManagerPair& both) -> Task<> {
      const std::thread::id home = std::this_thread::get_id();
      co_await both.server.send(both.to_client, "task");
      const Completion got = co_await both.client.receive(both.to_server);
      EXPECT_EQ(got.message.text(), "task");
      const Completion late = co_await both.client.receive(both.to_server).within(1ms).as_result();
      expect_harmless(late.status, Errc::timed_out);
      EXPECT_EQ(std::this_thread::get_id(), home);
    }(pair));
    const auto stale = [](const ManagerPair& both) -> Task<> { co_await both.client.receive(ConnectionId::none); };
    expect_error([&] { context.run(stale(pair)); }, Errc::invalid_argument);

    Gathered<std::thread::id> threads;
    [](const ManagerPair& both, auto tell) -> Detached {
      co_await both.client.send(both.to_server, "other");
      tell(std::this_thread::get_id());
    }(pair, threads.sink());
    EXPECT_NE(threads.take(1).at(0), std::this_thread::get_id());
  });
}

TEST_P(Managers, CancelTheCallOfADestroyedCoroutine) {
  alone([] {
    const ManagerPair pair(any_port());
    {
      Context context;
      context.spawn([](const ManagerPair& both) -> Task<> {
        co_await both.client.receive(both.to_server);
        ADD_FAILURE() << "it was resumed";
      }(pair));
      context.sleep(1ms).wait();
    }
    sleep_until([&] { return pair.client.statistics().errors == 1; });
    pair.server.send(pair.to_client, "not lost").wait();
    EXPECT_EQ(pair.client.receive(pair.to_server).wait().message.text(), "not lost");
  });
}

TEST_P(Managers, RunCallbacksOnWorkersThatMayBlock) {
  alone([] {
    std::latch all_inside(3);
    Gathered<Completion> inner;
    const ManagerPair pair(any_port(), {.workers = 3});
    for (int i = 0; i < 3; ++i) {
      pair.client.send(pair.to_server, "outer").then([&](const Completion&) {
        all_inside.arrive_and_wait();
        std::this_thread::sleep_for(5ms);
        inner.sink()(pair.client.send(pair.to_server, "inner").result());
      });
    }
    for (const Completion& done : inner.take(3)) expect_success(done.status);
    sleep_until([&] { return pair.client.statistics(pair.to_server).callback_time >= 15ms; });
  });
}

TEST_P(Managers, RefuseToBlockTheirOwnLoopAndOutliveWhatACallbackThrows) {
  alone([] {
    Gathered<Completion> inner;
    const ManagerPair pair(any_port());
    pair.client.send(pair.to_server, "outer").then([&](const Completion&) {
      EXPECT_FALSE(pair.client.listen(any_port()).empty());
      inner.sink()(pair.client.receive(pair.to_server).result());
      throw std::runtime_error("thrown on purpose");
    });
    expect_harmless(inner.take(1).at(0).status, Errc::invalid_state);
    Call call = pair.client.send(pair.to_server, "once");
    call.wait();
    expect_error([&] { return call.wait(); }, Errc::invalid_state);
  });
}

TEST_P(Managers, BoundAnAcceptWithoutLosingAConnectionAndKeepToTheBacklog) {
  alone([] {
    const ConnectionManager server({.threads = 3});
    const ConnectionManager client;
    const std::string address = server.listen(any_port(), {.backlog = 2});
    expect_call_fails(server.accept().within(1ms), Errc::timed_out);
    std::stop_source stop;
    auto stopped = server.accept().until(stop.get_token()).future();
    stop.request_stop();
    expect_harmless(stopped.get().status, Errc::cancelled);

    for (int i = 0; i < 2; ++i) client.connect(address).wait();
    expect_mentions(expect_call_fails(client.connect(address), Errc::rejected).what(), "backlog");
    const std::set ids{server.accept().wait().connection, server.accept().wait().connection};
    EXPECT_EQ(std::vector(ids.begin(), ids.end()), server.connections());
    client.connect(address).wait();

    server.stop_listening(address);
    expect_call_fails(client.connect(address), Errc::refused);
    expect_error([&] { server.stop_listening(address); }, Errc::invalid_argument);
    expect_error([&] { return server.listen("nonsense"); }, Errc::invalid_argument);
    expect_error([&] { return server.listen(any_port(), {.manual_accept = true}); }, Errc::invalid_argument);
  });
}

TEST_P(Managers, CountConnectionsThatWaitForOnAcceptAgainstTheBacklog) {
  alone([] {
    std::atomic<int> calls = 0;
    std::atomic<bool> released = false;
    const auto slowly = [&](ConnectionId) {
      ++calls;
      sleep_until([&] { return released.load(); });
    };
    const ConnectionManager server({.workers = 1, .on_accept = slowly});
    const ConnectionManager client;
    const std::string address = server.listen(any_port(), {.backlog = 2});
    client.connect(address).wait();
    sleep_until([&] { return calls == 1; });
    for (int i = 0; i < 2; ++i) client.connect(address).wait();
    expect_mentions(expect_call_fails(client.connect(address), Errc::rejected).what(), "backlog");
    released = true;
    sleep_until([&] { return calls == 3; });
    client.connect(address).wait();
  });
}

TEST_P(Managers, NameTheOptionThatIsWrong) {
  alone([] {
    const auto refuses = [](const ManagerConfig& config, std::string_view option) {
      expect_mentions(expect_error([&] { const ConnectionManager manager(config); }, Errc::invalid_argument).what(),
                      option);
    };
    refuses({.threads = 0}, "threads");
    refuses({.threads = 257}, "threads");
    refuses({.workers = 1025}, "workers");
    refuses({.reconnect = {.first_pause = 0ms}}, "first_pause");
    refuses({.reconnect = {.longest_pause = 1ms}}, "longest_pause");
  });
}

TEST_P(Managers, EndEveryCallAndDeliverWhatWasSentWhenDestroyed) {
  alone([] {
    const ConnectionManager server;
    const std::string address = server.listen(any_port());
    std::optional<ConnectionManager> client(std::in_place, ManagerConfig{.threads = 2, .workers = 2});
    const ConnectionId id = client->connect(address).wait().connection;
    Gathered<Completion> ended;
    client->accept().then(ended.sink());
    client->receive(id).then(ended.sink());
    for (int i = 0; i < 50; ++i) client->send(id, std::to_string(i)).then(ended.sink());
    Call late = client->send(id, "late");
    client.reset();
    ASSERT_EQ(ended.size(), 52U);
    for (const Completion& done : ended.take(52))
      EXPECT_EQ(done.status.has_value(), done.operation == CallKind::send);
    EXPECT_EQ(expect_call_fails(std::move(late), Errc::cancelled).outcome(), Outcome::not_started);

    const ConnectionId accepted = server.accept().wait().connection;
    for (int i = 0; i < 50; ++i) EXPECT_EQ(server.receive(accepted).wait().message.text(), std::to_string(i));
    expect_call_fails(server.receive(accepted), Errc::closed);
  });
}

TEST_P(Managers, MayBeDestroyedByTheirOwnCallbackOrInAForkedChild) {
  alone([] {
    static_cast<void>(ConnectionManager());  // A sanitizer starts a thread of its own with the first.
    const std::size_t threads = running_threads();
    for (const std::uint32_t workers : {0U, 1U}) {
      auto manager = std::make_unique<ConnectionManager>(ManagerConfig{.workers = workers});
      expect_child_passes(fork_child([&] { manager.reset(); }));
      auto waiting = manager->accept().future();
      Call call = manager->accept().within(1ms);
      call.then([last = std::move(manager)](const Completion&) {});
      expect_error(waiting.get().status, Errc::cancelled);
      sleep_until([&] { return running_threads() <= threads; });
    }
  });
}

}  // namespace
}  // namespace yonder::test
