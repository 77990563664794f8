#include <cmath>
#include <numeric>
#include <random>

#include "connection/statistics/histogram.hpp"
#include "connection/statistics/rate.hpp"
#include "connection/statistics/sampler.hpp"
#include "managers.hpp"
#include "yonder/counter.hpp"

namespace yonder::test {
namespace {

TEST(LatencyHistograms, GivePercentilesWithinSevenPercent) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::array<detail::LatencyHistogram, 2> halves;
    std::vector<double> all;
    for (std::size_t i = 1 + random() % 300; i > 0; --i) {
      const std::uint64_t value = random() % (std::uint64_t{1} << random() % 41);
      const auto weight = static_cast<std::uint32_t>(1 + random() % 5);
      halves.at(i % 2).record(std::chrono::nanoseconds(value), weight);
      all.insert(all.end(), weight, static_cast<double>(value));
    }
    halves[0].merge(halves[1]);
    const Latency latency = halves[0].summary();
    std::ranges::sort(all);
    const auto count = static_cast<double>(all.size());
    for (const auto& [share, found] :
         {std::pair(0.5, latency.p50), {0.9, latency.p90}, {0.99, latency.p99}, {0.999, latency.p999}}) {
      const double exact = all.at(static_cast<std::size_t>(std::ceil(share * count)) - 1);
      ASSERT_NEAR(static_cast<double>(found.count()), exact, exact * 0.07) << share;
    }
    ASSERT_EQ(static_cast<double>(latency.max.count()), all.back());
    ASSERT_NEAR(static_cast<double>(latency.mean.count()), std::accumulate(all.begin(), all.end(), 0.0) / count, 1);
  }
}

TEST(Rates, CoverTheLastSecondAndRememberTheBusiest) {
  detail::Rate rate;
  Clock::time_point now{1000s};
  for (const std::uint64_t bytes : {1000, 5000, 2000}) {
    for (int i = 0; i < 237; ++i) rate.add(std::exchange(now, now + 10ms), bytes);
    EXPECT_NEAR(static_cast<double>(rate.at(now).current), static_cast<double>(bytes * 100), 1);
  }
  rate.add(now - 1h, 1'000'000);
  EXPECT_EQ(rate.at(now + 1100ms).current, 0U);
  EXPECT_EQ(rate.at(now + 1h).peak, 500'000U);
}

TEST(Samples, AreRareWhenEventsAreManyAndTheirWeightsCountEveryEvent) {
  detail::SamplingPace pace;
  detail::Countdown countdown;
  Clock::time_point now{1000s};
  const auto samples_of = [&](std::uint64_t events, Clock::duration apart) {
    std::uint64_t samples = 0;
    std::uint64_t weights = 0;
    std::uint64_t seen = 0;
    for (std::uint64_t event = 1; event <= events; ++event, now += apart) {
      if (!countdown.due()) continue;
      weights += countdown.restart(pace.next_gap(now));
      seen = event;
      ++samples;
    }
    EXPECT_EQ(weights, seen);
    now += 1s;
    countdown.sample_next();
    return samples;
  };
  EXPECT_LT(samples_of(500'000, 100ns), 500U);
  EXPECT_GT(samples_of(100, 1s), 98U);
  EXPECT_LT(samples_of(10'000, 500us), 1000U);
}

YONDER_TEST_GROUP(Counting, OnTransport, on_every_transport());
YONDER_TEST_GROUP(Serving, OnTransport, with_each_memory(on_soft_device()));

TEST_P(Serving, IsCountedAtTheTargetWithoutTheLibrarysOwnReads) {
  alone([] {
    const Mapping own(mib);
    const ManagerPair pair(any_port());
    const auto& [server, client, address, to_server, to_client, memory, no_grant] = pair;
    const Buffer target =
        GetParam().server == Memory::pool ? server.allocate(mib) : server.domain().adopt(own.bytes());
    const Grant grant = server.grant(to_client, target, Access::read | Access::write | Access::atomic).wait().grant;
    const Buffer local = client.allocate(mib);
    for (const std::size_t size : {std::size_t{8}, mib})
      client.write(to_server, local.slice(0, size), grant.remote()).wait();
    for (int i = 0; i < 3; ++i) client.read(to_server, local.slice(0, 100), grant.remote()).wait();
    client.fetch_add(to_server, grant.remote(), 1).wait();
    server.send(to_client, target).wait();
    const auto served = [](const Statistics& counted) {
      return std::tuple(counted.served_writes, counted.served_reads, counted.served_atomics,
                        counted.served_bytes_in, counted.served_bytes_out);
    };
    const std::tuple expected(2, 3, 1, mib + 8, 300);
    EXPECT_EQ(served(server.statistics(to_client)), expected);
    EXPECT_EQ(served(client.statistics()), std::tuple(0, 0, 0, 0, 0));
    client.close(to_server).wait();
    server.close(to_client).wait();
    EXPECT_EQ(served(server.statistics()), expected);
    EXPECT_EQ(client.statistics().bytes_out, mib + 8);
  });
}

TEST_P(Counting, ShowsASlowReceiverAtBothEnds) {
  alone([] {
    Gathered<Completion> sent;
    const ManagerPair pair(any_port(), {}, {.connection = {.receive_depth = 8}});
    for (int i = 0; i < 30; ++i) pair.client.send(pair.to_server, "x").then(sent.sink());
    sleep_until(
        [&] { return pair.client.statistics().waiting == 22 && pair.server.statistics().receive_queue == 8; });
    EXPECT_EQ(pair.client.statistics().credit_stalls, 1U);
    std::this_thread::sleep_for(20ms);
    for (int i = 0; i < 30; ++i) pair.server.receive(pair.to_client).wait();
    sent.take(30);
    sleep_until([&] {
      const Statistics all = total_statistics();
      return all.waiting + all.send_queue + all.receive_queue == 0;
    });
    const Statistics counted = pair.client.statistics();
    EXPECT_TRUE(counted.credit_stalls >= 1 && counted.credit_stalls <= 22) << counted.credit_stalls;
    EXPECT_TRUE(counted.latency.samples > 0 && counted.latency.p50 <= counted.latency.max &&
                counted.latency.max < counted.uptime);
    EXPECT_GT(pair.server.statistics().completion_time, 0ns);
    EXPECT_GT(counted.cpu_time, 0ns);
  });
}

YONDER_TEST_GROUP(Timing, OnTransport, on({Transport::iwarp}));

TEST_P(Timing, CoversAnOperationThatWaitsAndACallbackThatIsSlow) {
  const auto server = [] {
    const ConnectionManager manager;
    const Grant share = manager.domain().share(manager.allocate(page), Access::read).wait();
    announce("address", manager.listen(any_port()));
    manager.send(manager.accept().wait().connection, share.remote().encode()).wait();
    sleep_until("client ended");
  };
  const auto client = [] {
    Context context;
    Connection peer = context.connect(sleep_until("address")).wait();
    const Remote remote = Remote::decode(peer.receive().wait());
    context.sleep(210ms).wait();  // After a tick, the next operation and callback are sampled for certain.
    freeze("server");
    peer.read(context.allocate(page), remote).then([&](const Result<>&) {
      std::this_thread::sleep_for(30ms);
      context.stop();
    });
    std::jthread([&] {
      sleep_until([&] { return peer.statistics().send_queue > 0; });
      std::this_thread::sleep_for(40ms);
      thaw("server");
    }).join();
    context.run();
    const Statistics counted = peer.statistics();
    EXPECT_EQ(counted.latency.samples, 1U);
    EXPECT_TRUE(counted.latency.mean >= 40ms && counted.latency.mean < counted.uptime);
    EXPECT_TRUE(counted.callback_time >= 30ms && counted.callback_time < counted.uptime);
  };
  play({{"server", server}, {"client", client}});
}

TEST_P(Timing, LetsBandwidthFallToZeroAndKeepsItsPeakWithNobodyLooking) {
  alone([] {
    ManagerPair pair(any_port());
    const Remote remote = pair.open(mib);
    pair.client.write(pair.to_server, pair.client.allocate(mib), remote).wait();
    pair.server.send(pair.to_client, "12345").wait();
    pair.client.receive(pair.to_server).wait();
    std::this_thread::sleep_for(1200ms);
    for (const Statistics& counted : {pair.client.statistics(), pair.client.statistics(pair.to_server)}) {
      EXPECT_EQ(counted.bandwidth_out.current + counted.bandwidth_in.current, 0U);
      EXPECT_EQ(counted.bandwidth_out.peak, mib);
      EXPECT_EQ(counted.bandwidth_in.peak, 5U);
    }
  });
}

TEST_P(Timing, OfAMeterCoversItsConnectionsAfterTheyAreGone) {
  alone([] {
    const ConnectionManager server;
    const std::string address = server.listen(any_port());
    const Meter meter;
    expect_error([&] { meter.add(Connection()); }, Errc::invalid_state);
    for (int i = 0; i < 3; ++i) {
      Context context;
      Connection peer = context.connect(address).wait();
      peer.send("12").wait();
      for (int again = 0; again < i; ++again) meter.add(peer);
      peer.send("345").wait();
    }
    const Statistics counted = meter.statistics();
    EXPECT_EQ(std::tuple(counted.sends, counted.bytes_out, counted.connections, counted.connections_made),
              std::tuple(4, 10, 0, 2));
    EXPECT_GE(counted.latency.samples, 2U);
    EXPECT_EQ(total_statistics().sends, 6U);
    expect_child_passes(fork_child([] { EXPECT_EQ(total_statistics().sends, 0U); }));
  });
}

TEST(Counters, ShareAValueByNameAndLabelsForAsLongAsOneLives) {
  alone([] {
    std::optional<Counter> first(std::in_place, "hits", "Help.", std::vector<Label>{{"b", "2"}, {"a", "1"}});
    const Counter level("depth", "Help.", {{"text", "\"\\\n \xc3\xa9"}, {"bytes", "\xc0\x80"}},
                        Counter::Kind::level);
    level.set(5);
    level.subtract(2);
    Counter("hits", "", {{"a", "1"}, {"b", "2"}}).add(7);
    Counter("hits", "", {{"a", "2"}}).add(100);
    first->add();
    const std::vector<CounterReading> read = read_counters();
    ASSERT_EQ(read.size(), 2U);
    EXPECT_EQ(std::tuple(read[1].name, read[1].help, read[1].value), std::tuple("hits", "Help.", 8));
    first.reset();
    expect_mentions(statistics_report(),
                    R"("counters":[{"name":"depth","help":"Help.","kind":"level","labels":{"bytes":"\\xc0\\x80",)"
                    R"("text":"\"\\\n \u00e9"},"value":3}]})");
  });
}

TEST(Counters, RefuseWhatPrometheusWould) {
  alone([] {
    const Counter kept("kept", "");
    for (const std::string& name :
         std::vector<std::string>{"", "9a", "_a", "a-b", "Ab", "a_total", std::string(129, 'a')}) {
      expect_error([&] { return Counter(name, ""); }, Errc::invalid_argument);
    }
    const std::vector<std::vector<Label>> wrong{
        {{"pid", "1"}}, {{"a b", "1"}}, {{"a", "1"}, {"a", "2"}}, {{"a", std::string(1025, 'x')}}};
    for (const auto& labels : wrong) expect_error([&] { return Counter("a", "", labels); }, Errc::invalid_argument);
    expect_error([&] { return Counter("kept", "", {{"a", "1"}}, Counter::Kind::level); }, Errc::invalid_argument);
  });
}

}  // namespace
}  // namespace yonder::test
