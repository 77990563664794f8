#include "managers.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(EightThreads, OnTransport, on_soft_device());

constexpr std::size_t thread_count = 8;
constexpr std::size_t calls_per_round = 8;
constexpr std::size_t rounds_at_once = 5;
constexpr std::size_t piece = 64;
/// The first word is shared, the next eight are the threads' own, and each round in flight has two pieces.
constexpr std::size_t target_size = page + thread_count * rounds_at_once * 2 * piece;

/// For each thread. At full size, that makes a million calls.
std::size_t batch_count() {
  return (full_size() ? 1'000'000 : scaled(160'000)) / (thread_count * calls_per_round * rounds_at_once);
}
std::uint64_t round_count() { return thread_count * batch_count() * rounds_at_once; }

void echo_from(const ConnectionManager& manager, ConnectionId id) {
  manager.receive(id).then([&manager, id](const Completion& got) {
    if (!got.status) return;
    manager.send(id, got.message.bytes()).then([](const Completion& sent) { expect_success(sent.status); });
    echo_from(manager, id);
  });
}

void serve_eight_threads(const std::string& where) {
  const ConnectionManager manager({.threads = 2});
  const Buffer target = manager.allocate(target_size);
  fill_with(target.bytes(), 0);
  const Grant share = manager.domain().share(target, Access::read | Access::write | Access::atomic).wait();
  announce("address", manager.listen(where));
  for (std::size_t i = 0; i < thread_count; ++i) {
    const ConnectionId id = manager.accept().wait().connection;
    manager.send(id, share.remote().encode()).wait();
    echo_from(manager, id);
  }
  sleep_until("client ended");
  EXPECT_EQ(manager.statistics().receives, round_count());
}

/// Starts calls in each of the three ways in turn.
class Mixer {
 public:
  void start(Call call) {
    if (++turn_ % 3 == 0) return futures_.push_back(call.future());
    const auto promise = std::make_shared<std::promise<Completion>>();
    futures_.push_back(promise->get_future());
    const auto fulfil = [promise](Completion done) { promise->set_value(std::move(done)); };
    if (turn_ % 3 == 1) return call.then(fulfil);
    [](Call awaited, auto tell) -> Detached { tell(co_await awaited.as_result()); }(std::move(call), fulfil);
  }

  std::vector<Completion> finish() {
    std::vector<Completion> all;
    for (auto& future : std::exchange(futures_, {})) expect_success(all.emplace_back(future.get()).status);
    return all;
  }

 private:
  std::size_t turn_ = 0;
  std::vector<std::future<Completion>> futures_;
};

void mix_calls(const ConnectionManager& manager, const std::vector<ConnectionId>& ids, const Remote& target,
               std::size_t own) {
  const Buffer local = manager.allocate(rounds_at_once * 3 * piece);
  const auto part = [&](std::size_t round, std::size_t index) {
    return local.slice((round * 3 + index) * piece, piece);
  };
  const auto raw = [key = local.local_key()](const Buffer& buffer) {
    return LocalRange{reinterpret_cast<std::uintptr_t>(buffer.data()), buffer.size(), key};
  };
  Mixer mixer;
  for (std::size_t batch = 0; batch < batch_count() && !testing::Test::HasFailure(); ++batch) {
    // Messages stay on the thread's own connection, and the rest goes round those of the others.
    const ConnectionId shared = ids[(own + batch) % thread_count];
    const std::uint64_t first = batch * rounds_at_once;
    for (std::size_t round = 0; round < rounds_at_once; ++round) {
      const Remote place = target.slice(page + (own * rounds_at_once + round) * 2 * piece, 2 * piece);
      fill_pattern(part(round, 0).bytes(), first + round + own);
      mixer.start(manager.write(shared, part(round, 0), place));
      mixer.start(manager.read(shared, part(round, 1), place));
      mixer.start(manager.write(shared, raw(part(round, 0)), place.slice(piece, piece)));
      mixer.start(manager.read(shared, raw(part(round, 2)), place.slice(piece, piece)));
      mixer.start(manager.fetch_add(shared, target.slice(0, 8), 1));
      mixer.start(manager.compare_swap(shared, target.slice(8 + own * 8, 8), first + round, first + round + 1));
      mixer.start(manager.send(ids[own], part(round, 0)));
      mixer.start(manager.receive(ids[own]));
    }
    const std::vector<Completion> done = mixer.finish();
    for (std::size_t round = 0; round < rounds_at_once; ++round) {
      EXPECT_TRUE(has_pattern(part(round, 1).bytes(), first + round + own));
      EXPECT_TRUE(has_pattern(part(round, 2).bytes(), first + round + own));
      EXPECT_EQ(done[round * calls_per_round + 5].value, first + round);
      EXPECT_TRUE(has_pattern(done[round * calls_per_round + 7].message, first + round + own));
    }
  }
}

void run_eight_threads() {
  const ConnectionManager manager({.threads = 2, .workers = 2});
  std::vector<ConnectionId> ids;
  Remote target;
  for (std::size_t i = 0; i < thread_count; ++i) {
    ids.push_back(manager.connect(sleep_until("address")).wait().connection);
    target = Remote::decode(manager.receive(ids.back()).wait().message);
  }
  {
    const std::jthread reader([&](const std::stop_token& stop) {
      for (std::uint64_t seen = 0; !stop.stop_requested(); std::this_thread::sleep_for(10ms)) {
        const std::uint64_t now = manager.statistics().writes;
        EXPECT_LE(std::exchange(seen, now), now);
        EXPECT_FALSE(statistics_report().empty());
      }
    });
    std::vector<std::jthread> threads;
    for (std::size_t i = 0; i < thread_count; ++i)
      threads.emplace_back([&, i] { mix_calls(manager, ids, target, i); });
  }

  const auto expect_rounds = [&](const Statistics& counted, std::uint64_t rounds, std::uint64_t connections) {
    EXPECT_EQ(counted.writes, 2 * rounds);
    EXPECT_EQ(counted.reads, 2 * rounds);
    EXPECT_EQ(counted.atomics, 2 * rounds);
    EXPECT_EQ(counted.sends, rounds);
    EXPECT_EQ(counted.receives, rounds + connections);
    EXPECT_EQ(counted.bytes_out, 3 * piece * rounds);
    EXPECT_EQ(counted.bytes_in, 3 * piece * rounds + connections * target.encode().size());
    EXPECT_EQ(counted.errors + counted.retries + counted.receive_queue, 0U);
    EXPECT_EQ(counted.connections, connections);
    EXPECT_GT(counted.latency.samples, 0U);
  };
  expect_rounds(manager.statistics(), round_count(), thread_count);
  expect_rounds(total_statistics(), round_count(), thread_count);
  for (const ConnectionId id : ids) expect_rounds(manager.statistics(id), round_count() / thread_count, 1);
  EXPECT_EQ(manager.fetch_add(ids[0], target.slice(0, 8), 0).wait().value, round_count());
}

TEST_P(EightThreads, DoMixedCallsThroughOneManagerAndTheCountersAgree) {
  play({{"server", [] { serve_eight_threads(any_port()); }}, {"client", run_eight_threads}},
       full_size() ? 900s : 90s);
}

}  // namespace
}  // namespace yonder::test
