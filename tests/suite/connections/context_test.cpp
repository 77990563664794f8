// The event loop, tasks and the pool, which need no peer.
#include <poll.h>

#include <csignal>

#include "support/end.hpp"

namespace yonder::test {
namespace {

Task<int> value_at_once(int value) { co_return value; }

Task<int> value_after(Context& context, std::chrono::milliseconds pause, int value) {
  co_await context.sleep(pause);
  if (value < 0) throw Error(Errc::protocol, std::to_string(value));
  co_return value;
}

Task<> hold_for_ever(Context& context, std::shared_ptr<int> held) {
  *held = 1;
  co_await context.sleep(std::chrono::hours(1));
}

Task<> sleep_then_throw(Context& context) { co_await value_after(context, 1ms, -1); }

Task<int> await_many_times(Context& context, std::size_t awaits) {
  int total = 0;
  for (std::size_t i = 0; i < awaits; ++i) total += co_await value_at_once(1);
  // These operations fail at once, and so end without a device.
  std::stop_source stopped;
  stopped.request_stop();
  for (std::size_t i = 0; i < awaits / 5; ++i) {
    const Result<> slept = co_await context.sleep(1h).until(stopped.get_token()).as_result();
    if (slept) co_return 0;
  }
  co_return total;
}

TEST(Tasks, DoNotGrowTheStackWithAMillionAwaitsThatEndAtOnce) {
  alone([] {
    Context context;
    const std::size_t awaits = scaled(1'000'000);
    EXPECT_EQ(context.run(await_many_times(context, awaits)), static_cast<int>(awaits));
  });
}

TEST(Tasks, InAWhenAllGiveTheirValuesInOrderOrTheEarliestFailure) {
  alone([] {
    Context context;
    const auto [slow, slept, quick] =
        context.run(when_all(value_after(context, 5ms, 1), context.sleep(1ms), value_at_once(2)));
    EXPECT_EQ(slow * 10 + quick, 12);

    std::vector<Task<int>> parts;
    parts.reserve(3);
    for (int i = 0; i < 3; ++i) parts.push_back(value_after(context, 3ms - i * 1ms, i));
    EXPECT_EQ(context.run(when_all(std::move(parts))), (std::vector{0, 1, 2}));
    context.run(when_all(std::vector<Operation<>>()));

    const auto start = Clock::now();
    auto failing = when_all(value_after(context, 1ms, -1), value_after(context, 20ms, -2));
    EXPECT_STREQ(expect_error([&] { context.run(std::move(failing)); }, Errc::protocol).what(), "-1");
    EXPECT_GE(Clock::now() - start, 20ms);
  });
}

TEST(Tasks, ThatAreSpawnedStartInTheLoopAndEndWithTheContext) {
  alone([] {
    const auto held = std::make_shared<int>(0);
    {
      Context context;
      context.spawn(hold_for_ever(context, held));
      EXPECT_EQ(*held, 0);
      context.sleep(1h).then([held](const Result<>&) { ADD_FAILURE() << "the callback ran"; });
      while (*held == 0) context.poll();
      context.post([held] { ADD_FAILURE() << "the function ran"; });
    }
    EXPECT_EQ(held.use_count(), 1);
  });
}

TEST(Contexts, HandExceptionsToTheirHandlerAndGoOn) {
  alone([] {
    Context context;
    int caught = 0;
    context.on_exception([&](const std::exception_ptr& thrown) {
      expect_error([&thrown] { std::rethrow_exception(thrown); }, Errc::protocol);
      if (++caught == 3) context.stop();
    });
    context.spawn(sleep_then_throw(context));
    context.post([] { throw Error(Errc::protocol, "posted"); });
    context.sleep(1ms).then([](const Result<>&) { throw Error(Errc::protocol, "called back"); });
    context.run();
    EXPECT_EQ(caught, 3);
  });
}

TEST(Contexts, EndSleepsInOrderAndNeverEarly) {
  alone([] {
    Context context;
    std::vector<int> order;
    const auto start = Clock::now();
    for (const int pause : {0, 3, 6, 30}) {
      context.sleep(pause * 1ms).then([&, pause](const Result<>&) {
        EXPECT_GE(Clock::now() - start, pause * 1ms);
        order.push_back(pause);
      });
    }
    expect_harmless(context.sleep(1h).within(31ms), Errc::timed_out);
    while (order.size() < 4) context.poll();  // On a busy machine, the last two are due in the same turn.
    EXPECT_EQ(order, (std::vector{0, 3, 6, 30}));
    EXPECT_FALSE(context.poll());
  });
}

TEST(Contexts, RunWhatOtherThreadsPostInOrder) {
  alone([] {
    Context context;
    const std::size_t each = scaled(20'000);
    std::array<std::size_t, 3> done{};
    std::size_t finished = 0;
    std::vector<std::jthread> threads;
    threads.reserve(done.size());
    for (std::size_t& count : done) {
      threads.emplace_back([&] {
        for (std::size_t i = 0; i < each; ++i) context.post([&count, i] { count += count == i ? 1 : 0; });
        context.post([&] {
          if (++finished == done.size()) context.stop();
        });
      });
    }
    context.run();
    for (const std::size_t count : done) EXPECT_EQ(count, each);
  });
}

TEST(Contexts, StopForAThreadOrASignalHandlerOrBeforeTheyRun) {
  alone([] {
    Context context;
    context.stop();
    context.run();

    const auto held = std::make_shared<int>(0);
    std::jthread other;
    context.sleep(5ms).then([&](const Result<>&) { other = std::jthread([&context] { context.stop(); }); });
    expect_error([&] { context.run(hold_for_ever(context, held)); }, Errc::cancelled);
    EXPECT_EQ(held.use_count(), 1);

    static Context* const signalled = &context;
    ASSERT_NE(std::signal(SIGALRM, [](int) { signalled->stop(); }), SIG_ERR);
    ualarm(5000, 0);
    context.run();
    EXPECT_EQ(context.run(value_after(context, 1ms, 7)), 7);
  });
}

TEST(Contexts, MakeTheirDescriptorReadableOnlyWhenThereIsWork) {
  alone([] {
    Context context;
    pollfd watched{.fd = context.descriptor(), .events = POLLIN, .revents = 0};
    int steps = 0;
    const auto serve_until = [&](int wanted) {
      while (steps < wanted && poll(&watched, 1, -1) == 1) context.poll();
    };
    context.sleep(5ms).then([&steps](const Result<>&) { ++steps; });
    serve_until(1);
    std::jthread([&] { context.post([&steps] { ++steps; }); }).join();
    serve_until(2);
    for (int i = 0; i < 100 && poll(&watched, 1, 0) == 1; ++i) context.poll();
    EXPECT_EQ(poll(&watched, 1, 20), 0);
  });
}

TEST(Contexts, ShareTheDefaultDomainUnlessGivenAnother) {
  alone([] {
    const Domain own;
    EXPECT_TRUE(Context().domain() == Domain::process_default());
    EXPECT_TRUE(Context(own).domain() == own);
    EXPECT_FALSE(own == Domain::process_default());
  });
}

TEST(Pools, GiveAlignedBuffersThatDoNotOverlap) {
  alone([] {
    const Domain domain;
    std::vector<Buffer> buffers;
    for (std::size_t alignment = 1; alignment <= 2 * mib; alignment *= 2) {
      for (const std::size_t size : {1, 100, 4097, 300'000}) {
        const Buffer& buffer = buffers.emplace_back(domain.allocate(size, alignment));
        EXPECT_EQ(buffer.size(), size);
        EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % alignment, 0U);
        fill_pattern(buffer.bytes(), buffers.size());
      }
    }
    for (std::size_t i = 0; i < buffers.size(); ++i) EXPECT_TRUE(has_pattern(buffers[i].bytes(), i + 1));
    for (const std::size_t alignment : {std::size_t{0}, std::size_t{48}, 4 * mib}) {
      expect_error([&] { return domain.allocate(8, alignment); }, Errc::invalid_argument);
    }
    for (const std::size_t size : {SIZE_MAX, SIZE_MAX - 4096, SIZE_MAX / 2, std::size_t{1} << 60}) {
      expect_error([&] { return domain.allocate(size); }, {Errc::out_of_memory, Errc::limit_reached});
    }
  });
}

TEST(Pools, KeepMemoryUntilItsLastSliceIsGoneEvenPastTheDomain) {
  alone([] {
    std::optional<Domain> domain(std::in_place);
    Buffer whole = domain->allocate(1000);
    fill_pattern(whole.bytes(), 1);
    expect_error([&] { return whole.slice(1, 1000); }, Errc::invalid_argument);
    expect_error([&] { return whole.slice(2, SIZE_MAX); }, Errc::invalid_argument);
    expect_error([&] { return whole.slice(1001, 0); }, Errc::invalid_argument);
    const Buffer part = whole.slice(100, 200).slice(10, 20);
    whole = {};
    const PoolStatistics held = domain->pool_statistics();
    EXPECT_GE(held.bytes_in_use, 1000U);
    EXPECT_GE(held.bytes_total, held.bytes_in_use);
    fill_with(domain->allocate(1000).bytes(), 0);
    EXPECT_EQ(domain->pool_statistics().bytes_in_use, held.bytes_in_use);
    domain.reset();
    EXPECT_TRUE(has_pattern(part.bytes(), 1, 110));
  });
}

TEST(Pools, LetAnyThreadAllocateCopyAndRelease) {
  alone([] {
    const Domain domain;
    std::mutex mutex;
    std::array<Buffer, 16> exchange;
    const auto churn = [&] {
      for (std::size_t i = 0; i < scaled(10'000); ++i) {
        Buffer buffer = domain.allocate(1 + i * 97 % 20'000);
        fill_pattern(buffer.bytes(), buffer.size());
        const Buffer copy = buffer;
        {
          const std::lock_guard lock(mutex);
          std::swap(buffer, exchange.at(i % exchange.size()));
        }
        ASSERT_TRUE(has_pattern(buffer.bytes(), buffer.size()));
      }
    };
    {
      const std::array threads{std::jthread(churn), std::jthread(churn), std::jthread(churn)};
    }
    exchange = {};
    EXPECT_EQ(domain.pool_statistics().bytes_in_use, 0U);
  });
}

TEST(Remotes, SurviveTheirEncodingAndRefuseAnyOther) {
  alone([] {
    const Remote remote(0x0102'0304'0506'0708, 5 * gib, 0xa1b2'c3d4);
    std::vector<std::byte> bytes = remote.encode();
    EXPECT_TRUE(Remote::decode(bytes) == remote);
    expect_mentions(text_of(bytes), "\x01\x02\x03\x04\x05\x06\x07\x08");
    for (std::size_t size = 0; size < bytes.size(); ++size) {
      expect_error([&] { return Remote::decode(std::span(bytes).first(size)); }, Errc::invalid_argument);
    }
    bytes.emplace_back();
    expect_error([&] { return Remote::decode(bytes); }, Errc::invalid_argument);

    EXPECT_TRUE(remote.slice(4 * gib, 8) == Remote(remote.address() + 4 * gib, 8, remote.key()));
    expect_error([&] { return remote.slice(1, 5 * gib); }, Errc::invalid_argument);
    expect_error([&] { return remote.slice(2, UINT64_MAX); }, Errc::invalid_argument);
  });
}

}  // namespace
}  // namespace yonder::test
