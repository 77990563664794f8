// when_any, events and channels.
#include <thread>

#include "support/end.hpp"
#include "yonder/channel.hpp"
#include "yonder/event.hpp"

namespace yonder::test {
namespace {

Task<int> number_after(Context& context, std::chrono::milliseconds pause, int number, std::shared_ptr<int> starts) {
  ++*starts;
  if (pause > 0ms) co_await context.sleep(pause);
  if (number < 0) throw Error(Errc::protocol, "a negative number");
  co_return number;
}

void run_until_idle(Context& context) {
  while (context.poll()) {
  }
}

TEST(WhenAny, GivesTheFirstValueOrFailureAndDestroysTheOtherParts) {
  alone([] {
    Context context;
    const auto starts = std::make_shared<int>(0);
    const auto [slow, slept, quick] = context.run(
        when_any(number_after(context, 1h, 1, starts), context.sleep(1h), number_after(context, 1ms, 2, starts)));
    EXPECT_FALSE(slow || slept);
    EXPECT_EQ(quick, 2);
    EXPECT_EQ(starts.use_count(), 1);
    expect_error([&] { context.run(when_any(context.sleep(1h), number_after(context, 1ms, -1, starts))); },
                 Errc::protocol);

    *starts = 0;
    std::vector<Task<int>> parts;
    parts.reserve(3);
    for (const auto pause : {3'600'000ms, 0ms, 0ms}) parts.push_back(number_after(context, pause, 7, starts));
    EXPECT_EQ(context.run(when_any(std::move(parts))), (std::vector<std::optional<int>>{{}, 7, {}}));
    EXPECT_EQ(*starts, 2);
    expect_error([&] { context.run(when_any(std::vector<Operation<>>())); }, Errc::invalid_argument);
  });
}

TEST(WhenAny, GivesEveryOperationThatEndedInTheSameTurn) {
  alone([] {
    Context context;
    Event event;
    Channel<int> channel(1);
    context.post([&] {
      event.set();
      EXPECT_TRUE(channel.try_send(5));
    });
    const auto [number, woken] = context.run(when_any(channel.receive(), event.wait()));
    EXPECT_EQ(number, 5);
    EXPECT_TRUE(woken);
  });
}

TEST(WhenAny, GivesASendThatAnotherThreadHasJustMadeRoomFor) {
  alone([] {
    Context context;
    Event event;
    Channel<int> channel(1);
    EXPECT_TRUE(channel.try_send(1));
    context.post([&] {
      event.set();
      std::jthread([&] { EXPECT_EQ(channel.try_receive(), 1); }).join();
    });
    const auto [sent, woken] = context.run(when_any(channel.send(2), event.wait()));
    EXPECT_TRUE(sent && woken);
    EXPECT_EQ(channel.try_receive(), 2);
  });
}

TEST(Events, WakeThoseWhoWaitedFromTheLoopEvenIfResetAtOnce) {
  alone([] {
    Context context;
    std::optional<Event> event(std::in_place);
    Results waits;
    for (int i = 0; i < 3; ++i) waits.start(event->wait(context));
    event->set();
    EXPECT_TRUE(event->is_set());
    expect_success(event->wait());
    event->reset();
    EXPECT_EQ(waits.ended(), 0);
    run_until_idle(context);
    EXPECT_EQ(waits.count(Errc::ok), 3);

    expect_harmless(event->wait(context).within(1ms), Errc::timed_out);
    expect_mentions(expect_error(event->wait(), Errc::invalid_state).what(), "no context is running");
    waits.start(event->wait(context));
    Operation<> unstarted = event->wait(context);
    event.reset();
    expect_error(std::move(unstarted), Errc::cancelled);
    run_until_idle(context);
    EXPECT_EQ(waits.count(Errc::cancelled), 1);
  });
}

TEST(Events, OutliveAWaitersContextAndWakeAnotherThread) {
  alone([] {
    Event event;
    {
      Context gone;
      event.wait(gone).then([](const Result<>&) { ADD_FAILURE(); });
    }
    Context context;
    std::jthread setter;
    context.post([&] { setter = std::jthread([&] { event.set(); }); });
    context.run(when_all(event.wait()));
  });
}

TEST(Channels, HoldBackSendersAndKeepTheirOrderUntilClosed) {
  alone([] {
    Context context;
    expect_error([] { return Channel<int>(0).size(); }, Errc::invalid_argument);
    Channel<std::unique_ptr<int>> channel(2);
    Results sends;
    for (int i = 0; i < 5; ++i) sends.start(channel.send(context, std::make_unique<int>(i)));
    run_until_idle(context);
    EXPECT_EQ(sends.ended(), 2);
    auto refused = std::make_unique<int>(9);
    EXPECT_FALSE(channel.try_send(std::move(refused)));
    EXPECT_NE(refused, nullptr);  // NOLINT(bugprone-use-after-move): that is the promise.
    expect_harmless(channel.send(context, nullptr).within(1ms), Errc::timed_out);

    EXPECT_EQ(*channel.receive(context).wait(), 0);
    EXPECT_EQ(*channel.try_receive().value_or(nullptr), 1);
    channel.close();
    EXPECT_EQ(channel.size(), 2);
    for (const int expected : {2, 3}) EXPECT_EQ(*channel.receive(context).wait(), expected);
    expect_error(channel.receive(context), Errc::closed);
    run_until_idle(context);
    EXPECT_EQ(sends.count(Errc::ok), 4);
    expect_error(sends[4], Errc::closed);
  });
}

Task<int> receive_in_a_task(Channel<int>& channel) { co_return co_await channel.receive(); }

TEST(Channels, TakeBackAValueWhoseReceiverIsGone) {
  alone([] {
    Channel<int> channel(2);
    {
      Context context;
      Event event;
      context.post([&] {
        event.set();
        EXPECT_TRUE(channel.try_send(1) && channel.try_send(2));
      });
      EXPECT_FALSE(std::get<0>(context.run(when_any(receive_in_a_task(channel), event.wait()))));
      EXPECT_EQ(channel.size(), 2);
      for (int i = 0; i < 3; ++i) channel.receive(context).then([](const Result<int>&) { ADD_FAILURE(); });
      EXPECT_TRUE(channel.try_send(3));
    }
    for (const int expected : {1, 2, 3}) EXPECT_EQ(channel.try_receive(), expected);
  });
}

TEST(Channels, GiveEachValueOnceAmongThreadsWhoseReceivesTimeOut) {
  alone([] {
    const std::size_t count = scaled(2000);
    Channel<std::size_t> channel(3);
    std::vector<int> times_seen(2 * count);
    std::vector<std::jthread> receivers;
    receivers.reserve(2);
    for (int i = 0; i < 2; ++i) {
      receivers.emplace_back([&] {
        Context context({.spin = 0us});
        for (;;) {
          const Result<std::size_t> number = channel.receive(context).within(20us).result();
          if (number) ++times_seen[*number];
          if (!number && number.error().code() == Errc::closed) return;
        }
      });
    }
    const auto send_from = [&](std::size_t first) {
      Context context({.spin = 0us});
      for (std::size_t i = 0; i < count; ++i) channel.send(context, first + i).wait();
    };
    std::jthread other(send_from, count);
    send_from(0);
    other.join();
    channel.close();
    receivers.clear();
    EXPECT_EQ(times_seen, std::vector<int>(2 * count, 1));
  });
}

}  // namespace
}  // namespace yonder::test
