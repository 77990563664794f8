// The forms of an operation, and every way in which one can end early.
#include <sys/mman.h>

#include "support/parts.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Operations, Pair, on_every_transport());
YONDER_TEST_GROUP(PostedReads, Pair, on_soft_device());
YONDER_TEST_GROUP(QueuedCompletions, Pair, on_soft_device());

Task<> await_both_ways(Connection& peer) {
  co_await peer.send("awaited");
  const Message message = co_await peer.receive();
  EXPECT_EQ(message.text(), "awaited");
  const Result<Message> nothing = co_await peer.receive().within(1ms).as_result();
  expect_harmless(nothing, Errc::timed_out);
  // Blocking would run the loop inside itself.
  expect_harmless(peer.send("never"), Errc::invalid_state);
  co_await peer.receive().within(1ms);
}

TEST_P(Operations, CanBeAwaitedWaitedForAskedForAResultOrGivenACallback) {
  run(
      [](End& server) {
        while (const Result<Message> message = server.peer.receive().result()) server.peer.send(*message).wait();
      },
      [](End& client) {
        Connection& peer = client.peer;
        expect_harmless([&] { client.context.run(await_both_ways(peer)); }, Errc::timed_out);

        peer.send("waited").wait();
        EXPECT_EQ(peer.receive().wait().text(), "waited");
        expect_harmless([&] { peer.receive().within(1ms).wait(); }, Errc::timed_out);

        std::string heard;
        const std::array<char, 2 * detail::callback_room> large_capture{'!'};
        peer.send("called").then([&heard, owned = std::make_unique<char>('>')](const Result<>& sent) {
          expect_success(sent);
          heard += *owned;
        });
        EXPECT_EQ(heard, "") << "a callback ran inside the call that started it";
        client.serve_until([&heard] { return !heard.empty(); });
        peer.receive().then([&heard, large_capture](const Result<Message>& message) {
          heard += std::string(message.value().text()) + large_capture[0];
        });
        client.serve_until([&heard] { return heard.size() > 1; });
        EXPECT_EQ(heard, ">called!");
        peer.close().wait();
      });
}

TEST_P(Operations, DoNothingUntilStartedAndCanBeUsedOnce) {
  run(
      [](End& server) {
        EXPECT_EQ(server.peer.receive().wait().text(), "made last");
        EXPECT_EQ(server.peer.receive().wait().text(), "made first");
      },
      [](End& client) {
        static_cast<void>(client.peer.send("dropped"));
        static_cast<void>(client.peer.close());
        Operation<> first = client.peer.send("made first").within(std::chrono::years::max());
        client.peer.send("made last").wait();
        first.wait();
        expect_error([&first] { first.wait(); }, Errc::invalid_state);
      });
}

Task<> write_many_times(Connection& peer, Buffer from, Remote to, const bool& stop) {
  while (!stop) co_await peer.write(from, to);
}

TEST_P(Operations, ThatEndAtOnceDoNotStarveTheLoop) {
  run([](End& server) { server.offer(server.zeros(8)); },
      [](End& client) {
        bool stop = false;
        const Remote remote = client.offered();
        client.context.sleep(5ms).then([&stop](const Result<>&) { stop = true; });
        client.context.run(write_many_times(client.peer, client.zeros(8), remote, stop));
        EXPECT_GT(client.peer.statistics().writes, 0U);
      });
}

/// Takes what a client with a queue of 4 has sent before it gave up on the next.
void take_four_then_work(End& server) {
  server.serve_until("gave up");
  for (int i = 0; i < 4; ++i) EXPECT_EQ(server.peer.receive().wait().text(), "fits");
  server.expect_working();
}

/// Gives an operation that stays parked, because the peer has no room for another message.
Operation<> one_send_too_many(End& client) {
  for (int i = 0; i < 4; ++i) client.peer.send("fits").wait();
  return client.peer.send("one too many");
}

TEST_P(Operations, NotYetPostedEndHarmlesslyAtTheirDeadline) {
  settings.both({.receive_depth = 4});
  run(take_four_then_work, [](End& client) {
    Operation<> parked = one_send_too_many(client);
    const auto start = Clock::now();
    expect_harmless(std::move(parked).within(30ms), Errc::timed_out);
    EXPECT_GE(Clock::now() - start, 30ms);
    expect_harmless(client.peer.receive().within(0ms), Errc::timed_out);
    expect_harmless(client.peer.receive_into(client.zeros(8)).within(-1s), Errc::timed_out);
    expect_error(client.peer.closed().within(1ms), Errc::timed_out);
    client.tell("gave up");
    client.expect_working();
  });
}

TEST_P(Operations, NotYetPostedAreCancelledHarmlesslyFromAnyThread) {
  settings.both({.receive_depth = 4});
  run(take_four_then_work, [](End& client) {
    const std::stop_source stop;
    Results results;
    results.start(one_send_too_many(client).until(stop.get_token()));
    results.start(client.peer.receive_into(client.zeros(8)).until(stop.get_token()));
    const std::jthread other([&stop] { stop.request_stop(); });
    expect_harmless(client.peer.receive().until(stop.get_token()), Errc::cancelled);
    client.serve_until(results);
    expect_harmless(results[0], Errc::cancelled);
    expect_harmless(results[1], Errc::cancelled);
    client.tell("gave up");
    expect_harmless(client.peer.send("stopped before its start").until(stop.get_token()), Errc::cancelled);
    client.expect_working();
  });
}

TEST_P(Operations, NotYetPostedVanishWithTheirCoroutine) {
  settings.both({.receive_depth = 4});
  run(take_four_then_work, [](End& client) {
    abandon(client, one_send_too_many(client));
    abandon(client, client.peer.receive());
    abandon(client, client.peer.receive_into(client.zeros(64, Memory::adopted)));
    client.tell("gave up");
    client.expect_working();
  });
}

TEST_P(Operations, ThatReceiveLoseNothingToADeadline) {
  const std::size_t count = scaled(500);
  const auto size_of = [](std::size_t i) { return i % 3 == 0 ? large_message : 10; };
  run(
      [&](End& server) {
        for (std::size_t i = 0, attempt = 0; i < count; ++attempt) {
          const Result<Message> message = server.peer.receive().within(attempt % 50 * 1us).result();
          if (!message) {
            ASSERT_EQ(errc_of(message.error()), Errc::timed_out) << message.error().what();
            continue;
          }
          ASSERT_EQ(message->size(), size_of(i));
          ASSERT_TRUE(has_pattern(*message, i++));
        }
      },
      [&](End& client) {
        for (std::size_t i = 0; i < count; ++i) client.peer.send(client.pattern(size_of(i), i)).wait();
      });
}

TEST_P(QueuedCompletions, MeetTheirDeadlinesHoweverManyTheyAre) {
  static constexpr std::uint32_t count = 400;
  settings.both({.receive_depth = count, .receive_size = 64});
  run(
      [](End& server) {
        server.offer(server.zeros(page, Memory::adopted));
        Results results;
        for (std::size_t i = 0; i < count; ++i) results.start(server.peer.receive().within(1ms));
        std::this_thread::sleep_for(1ms);
        announce("overdue");
        server.stay_away_until("arrived");
        server.serve_until(results);
        EXPECT_EQ(results.count(Errc::ok), count);
      },
      [](End& client) {
        const Remote remote = client.offered();
        client.serve_until("overdue");
        for (std::size_t i = 0; i < count; ++i) client.peer.send("in time").wait();
        client.peer.read(client.zeros(8), remote).wait();  // It is answered behind them.
        client.tell("arrived");
      });
}

// On every transport, a large message stays posted for as long as its receiver keeps out of the library.
void stay_away(End& server) {
  announce("away");
  server.stay_away_until("come back");
}

TEST_P(Operations, PostedStopTheConnectionAtTheirDeadline) {
  settings.both(holding_nothing);
  run(
      [](End& server) {
        stay_away(server);
        EXPECT_FALSE(server.peer.receive().result());
      },
      [](End& client) {
        client.serve_until("away");
        const Buffer message = client.pattern(large_message, 1);
        Results others;
        others.start(client.peer.receive());
        const Error error = expect_error(client.peer.send(message).within(50ms), Errc::timed_out);
        fill_with(message.bytes(), 0);
        EXPECT_EQ(error.outcome(), Outcome::unknown);
        EXPECT_EQ(error.scope(), Scope::connection);
        expect_error(client.expect_broken(), Errc::timed_out);
        client.serve_until(others);
        expect_error(others[0], {Errc::timed_out, Errc::flushed});
        client.tell("come back");
      });
}

void fetch_late_then_work(End& server) {
  stay_away(server);
  const Message message = server.peer.receive().wait();
  EXPECT_EQ(message.size(), large_message);
  EXPECT_TRUE(has_pattern(message, 1));
  server.expect_working();
}

TEST_P(Operations, PostedAreAwaitedWhenCancelled) {
  settings.both(holding_nothing);
  run(fetch_late_then_work, [](End& client) {
    client.serve_until("away");
    const std::stop_source stop;
    Results send;
    send.start(client.peer.send(client.pattern(large_message, 1)).until(stop.get_token()));
    client.context.sleep(5ms).wait();
    stop.request_stop();
    client.context.sleep(20ms).wait();
    EXPECT_EQ(send.ended(), 0U);
    client.tell("come back");
    client.serve_until(send);
    expect_success(send[0]);
    client.expect_working();
  });
}

TEST_P(Operations, PostedOnPoolMemoryGoOnWithoutTheirCoroutine) {
  settings.both(holding_nothing);
  run(fetch_late_then_work, [](End& client) {
    client.serve_until("away");
    abandon(client, client.peer.send(client.pattern(large_message, 1)));
    const Buffer next = client.pattern(large_message, 2);
    client.tell("come back");
    client.expect_working();
    EXPECT_TRUE(has_pattern(next.bytes(), 2));
  });
}

void find_nothing_to_fetch(End& server) {
  stay_away(server);
  EXPECT_FALSE(server.peer.receive().result());
  server.expect_broken();
}

TEST_P(Operations, PostedOnAdoptedMemoryLoseAccessWithTheirCoroutine) {
  settings.both(holding_nothing);
  run(find_nothing_to_fetch, [](End& client) {
    client.serve_until("away");
    const Mapping memory(large_message);
    const Buffer adopted = client.context.adopt(memory.bytes());
    abandon(client, client.peer.send(adopted));
    memory.protect(PROT_NONE);
    announce("come back");
    sleep_until("server done");
    client.expect_broken();
  });
}

TEST_P(Operations, PostedOnAdoptedMemoryFailWhenTheAdoptionEnds) {
  settings.both(holding_nothing);
  run(find_nothing_to_fetch, [](End& client) {
    client.serve_until("away");
    const Mapping memory(large_message);
    Buffer adopted = client.context.adopt(memory.bytes());
    Results send;
    send.start(client.peer.send(adopted));
    client.context.sleep(5ms).wait();
    adopted = {};
    memory.protect(PROT_NONE);
    client.tell("come back");
    client.serve_until(send);
    EXPECT_EQ(send.failures().size(), 1U);
  });
}

TEST_P(Operations, OfADestroyedConnectionAreCancelledLaterByTheLoop) {
  settings.both(holding_nothing);
  run(find_nothing_to_fetch, [](End& client) {
    client.serve_until("away");
    Results results;
    results.start(client.peer.send(client.pattern(large_message, 1)));
    results.start(client.peer.receive());
    results.start(client.peer.closed());
    Operation<> unstarted = client.peer.send("late");
    client.context.sleep(5ms).wait();
    client.peer = {};
    EXPECT_EQ(results.ended(), 0U);
    client.serve_until(results);
    EXPECT_EQ(results.count(Errc::cancelled), 3U);
    EXPECT_EQ(expect_error(std::move(unstarted), {Errc::cancelled, Errc::closed}).outcome(), Outcome::not_started);
    expect_error([&client] { return client.peer.state(); }, Errc::invalid_state);
    client.tell("come back");
  });
}

TEST_P(Operations, InAWhenAllAreAllAwaitedAfterOneFails) {
  settings.both(holding_nothing);
  run(fetch_late_then_work, [](End& client) {
    client.serve_until("away");
    client.context.sleep(30ms).then([](const Result<>&) { announce("come back"); });
    Connection& peer = client.peer;
    auto both = when_all(peer.write(client.zeros(8), Remote()), peer.send(client.pattern(large_message, 1)));
    expect_error([&] { client.context.run(std::move(both)); }, Errc::invalid_argument);
    EXPECT_TRUE(announced("come back"));
    client.expect_working();
  });
}

TEST_P(PostedReads, OfACancelledListAreAwaitedAndNoMoreIsPosted) {
  settings.both({.send_depth = 8});
  run(
      [](End& server) {
        offer_adopted(server);
        server.expect_working();
      },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer copy = client.zeros(mib);
        std::vector<Range> ranges;
        for (std::size_t at = 0; at < mib; at += 2 * kib)
          ranges.push_back({copy.slice(at, kib), remote.slice(at, kib)});
        freeze("server");
        const std::stop_source stop;
        Results read;
        read.start(client.peer.read(ranges).until(stop.get_token()));
        stop.request_stop();
        client.context.sleep(20ms).wait();
        EXPECT_EQ(read.ended(), 0U);
        thaw("server");
        client.serve_until(read);
        EXPECT_EQ(expect_error(read[0], Errc::cancelled).outcome(), Outcome::unknown);
        EXPECT_TRUE(is_zero(copy.bytes().last(mib / 2)));
        client.expect_working();
      });
}

TEST_P(PostedReads, IntoAdoptedMemoryTouchNothingOnceTheirCoroutineIsGone) {
  run(offer_adopted, [](End& client) {
    const Remote remote = client.offered();
    const Buffer copy = client.zeros(mib, Memory::adopted);
    freeze("server");
    abandon(client, client.peer.read(copy, remote));
    thaw("server");
    client.expect_broken();
    client.context.sleep(20ms).wait();
    EXPECT_TRUE(is_zero(copy.bytes()));
  });
}

TEST_P(PostedReads, IntoAdoptedMemoryTouchNothingOnceTheAdoptionHasEnded) {
  run(offer_adopted, [](End& client) {
    const Remote remote = client.offered();
    const Mapping memory(mib);
    Buffer adopted = client.context.adopt(memory.bytes());
    freeze("server");
    Results read;
    read.start(client.peer.read(adopted, remote));
    std::jthread([&adopted] { adopted = {}; }).join();
    thaw("server");
    client.serve_until(read);
    EXPECT_EQ(read.failures().size(), 1U);
    EXPECT_TRUE(is_zero(memory.bytes()));
  });
}

}  // namespace
}  // namespace yonder::test
