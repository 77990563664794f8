#include <cstring>

#include "base/bytes.hpp"
#include "offload/scene.hpp"
#include "plugin/table.h"
#include "yonder/counter.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Plugins, OffloadFixture, with_every_worker());

std::vector<std::byte> numbers(std::initializer_list<std::uint64_t> values) {
  std::vector<std::byte> bytes(8 * values.size());
  Writer writer(bytes.data());
  for (const std::uint64_t value : values) writer.put<8>(value);
  return bytes;
}

Operation<std::vector<std::byte>> attach(Target& target, const Area& area) {
  return target.command("table", TABLE_ATTACH, numbers({area.key, area.offset, area.size}));
}

Operation<std::vector<std::byte>> look_up(Queue& queue, std::uint64_t key) {
  return queue.request("table", TABLE_LOOK_UP, numbers({key}));
}

/// Gives the buckets that a look-up will have to read.
std::uint64_t insert(const Buffer& memory, std::uint64_t key) {
  const std::span buckets(reinterpret_cast<table_bucket*>(memory.data()), memory.size() / sizeof(table_bucket));
  for (std::uint64_t probes = 0;;) {
    table_bucket& bucket = buckets[(table_home(key, buckets.size()) + probes++) % buckets.size()];
    if (bucket.key != 0) continue;
    bucket.key = key;
    fill_pattern(std::as_writable_bytes(std::span(bucket.value)), key);
    return probes;
  }
}

TEST_P(Plugins, TheTableFindsEachKeyWithOneRequestHoweverManyBucketsItReads) {
  run([](Scene& scene) {
    for (const Memory kind : {Memory::pool, Memory::adopted}) {
      scene.end.memory = kind;
      const Registered table = scene.region(32 * sizeof(table_bucket), Access::read);
      std::uint64_t probes = 0;
      for (std::uint64_t i = 1; i <= 30; ++i) probes += insert(table.memory, i * i);
      ASSERT_GT(probes, 40);
      EXPECT_EQ(attach(scene.target, table.area).wait(), numbers({0, 0}));

      std::size_t found = 0;
      for (std::uint64_t i = 1; i <= 30; ++i) {
        look_up(scene.queue, i * i).then([&found, i](const auto& value) {
          EXPECT_TRUE(value && value->size() == 56 && has_pattern(*value, i * i));
          ++found;
        });
      }
      scene.end.serve_until([&] { return found == 30; });
      EXPECT_EQ(scene.target.command("table", TABLE_REPORT, {}).wait(), numbers({30, probes}));
      expect_status(look_up(scene.queue, 2), Status::not_found);
    }
  });
}

TEST_P(Plugins, TheTableRefusesBadCallsByName) {
  run([](Scene& scene) {
    const Registered table = scene.region(sizeof(table_bucket), Access::read);
    insert(table.memory, 7);
    expect_status(look_up(scene.queue, 7), Status::not_found);
    expect_status(attach(scene.target, table.area.slice(0, 63)), Status::bad_length);
    expect_status(attach(scene.target, {table.area.key, 0, 128}), Status::out_of_range);
    Target other = scene.another_target(2);
    expect_status(attach(other, table.area), Status::unknown_key);
    attach(scene.target, table.area).wait();

    expect_status(look_up(scene.queue, 8), Status::not_found);  // The table is full.
    expect_status(scene.queue.request("table", 9, numbers({7})), Status::unknown_operation);
    expect_status(scene.queue.request("table", TABLE_LOOK_UP, {}), Status::bad_length);
    expect_status(scene.queue.request("table", TABLE_LOOK_UP, numbers({7}), {.max_answer = 55}),
                  Status::bad_length);
    expect_status(scene.target.command("table", TABLE_REPORT, {}, {.max_answer = 15}), Status::bad_length);
    expect_success(look_up(scene.queue, 7));
    scene.target.deregister_region(table.area).wait();
    expect_status(look_up(scene.queue, 7), Status::unknown_key);
  });
}

TEST_P(Plugins, APluginHasItsAddressItsTimeItsAtomicsAndItsOwnStatuses) {
  run([](Scene& scene) {
    EXPECT_EQ(scene.target.plugin_address("probe"), probe::address);
    EXPECT_EQ(scene.target.plugin_address("table"), scene.target.worker_address());
    expect_status([&] { return scene.target.plugin_address("nobody"); }, Status::unknown_plugin);

    const auto start = Clock::now();
    scene.queue.request("probe", probe::delay, {}).wait();
    EXPECT_GE(Clock::now() - start, 2ms);

    const Registered word = scene.region(8, Access::atomic);
    const Bytes key = std::as_bytes(std::span(&word.area.key, 1));
    for (std::uint64_t i = 0; i < 3; ++i)
      EXPECT_EQ(word_at(scene.queue.request("probe", probe::count_up, key).wait()), i);
    EXPECT_EQ(word.used(), 3);

    const Error own =
        expect_status(scene.queue.request("probe", probe::refuse, bytes_of("no\x1b[2J")), Status{300});
    expect_mentions(own.what(), "status 300: no\\x1b[2J");
  });
}

TEST(WorkersCounters, AreKeptForEachPluginAndClientWhileTheClientLives) {
  alone([] {
    const auto count = [](std::string_view name, const std::string& plugin, const std::string& client) {
      const std::vector<Label> labels{{"client", client}, {"plugin", plugin}};
      for (const CounterReading& reading : read_counters()) {
        if (reading.name == name && reading.labels == labels) return static_cast<int>(reading.value);
      }
      return -1;
    };
    End end({}, Transport::shm, Memory::pool);
    const std::array plugins{probe::plugin()};
    const offload::WorkerOptions options{.plugins = plugins};
    Scene scene(end, &options, 41);
    Target idle = scene.another_target(42);
    scene.queue.request("probe", probe::echo, bytes_of("12345")).wait();
    expect_status(scene.queue.request("probe", probe::refuse, bytes_of("67")), Status{300});
    scene.queue.flush().wait();
    scene.let_go();

    EXPECT_EQ(count("offload_requests", "probe", "41"), 2);
    EXPECT_EQ(count("offload_commands", "probe", "41"), 1);
    EXPECT_EQ(count("offload_failures", "probe", "41"), 1);
    EXPECT_EQ(count("offload_bytes_in", "probe", "41"), 7);
    EXPECT_EQ(count("offload_bytes_out", "probe", "41"), 5);
    EXPECT_EQ(count("offload_requests", "builtin", "41"), 1);
    EXPECT_EQ(count("offload_requests", "probe", "42"), 0);
    idle = {};
    end.serve_until([&] { return count("offload_requests", "probe", "42") == -1; });
  });
}

}  // namespace
}  // namespace yonder::test
