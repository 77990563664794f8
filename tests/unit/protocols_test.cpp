// The protocols that processes run on shared memory, run here as threads on one mapping, where the thread sanitizer
// can see them. Each guards plain memory, so a missing ordering shows as a race.
#include <gtest/gtest.h>

#include <set>
#include <thread>

#include "soft/memory/protection_domain.hpp"
#include "soft/progress/biased_lock.hpp"
#include "soft/shm/lane.hpp"
#include "unit/seeded.hpp"

namespace yonder::soft {
namespace {

template <class Condition>
void yield_until(Condition condition) {
  while (!condition()) std::this_thread::yield();
}

TEST(ShmLane, CarriesRecordsWholeAndInOrderBetweenThreads) {
  constexpr std::uint32_t count = 3000;
  const auto lane = std::make_unique<shm::Lane>();
  const std::jthread writing([&] {
    shm::LaneWriter writer(*lane);
    Seeded random(6);
    for (std::uint32_t i = 0; i < count; ++i) {
      const std::uint32_t length = random.below(i % 8 == 0 ? shm::Lane::largest_payload + 1 : 100);
      yield_until([&] { return writer.has_room(length); });
      std::memset(writer.take_ring(length), static_cast<int>(i), length);
      writer.publish(shm::Record{shm::Kind::send, shm::Place::ring, true, 0, length, i});
    }
  });
  shm::LaneReader reader(*lane);
  std::uint32_t whole = 0;
  for (std::uint32_t i = 0; i < count; ++i) {
    yield_until([&] { return reader.peek() != nullptr; });
    const shm::Record record = reader.peek()->record;
    const std::string expected(record.length, static_cast<char>(i));
    if (record.key == i && as_text({reader.ring_at(record.length), record.length}) == expected) ++whole;
    reader.consume(record.length);
  }
  EXPECT_EQ(whole, count);
}

TEST(ShmLane, CarriesSendsWholeAndInOrderInACellOrInTheRing) {
  constexpr std::uint32_t count = 5000;
  const auto lane = std::make_unique<shm::Lane>();
  const std::vector<std::byte> source = Seeded(3).bytes(count + 60);
  const auto message = [&](std::uint32_t i) { return Bytes(source).subspan(i, i % 60); };
  const std::jthread writing([&] {
    shm::LaneWriter writer(*lane);
    const auto prefix = shm::snapshot<std::uint32_t>("head");
    for (std::uint32_t i = 0; i < count; ++i) {
      if (message(i).size() > shm::room_after_prefix) {
        yield_until([&] { return writer.write_send(0, &prefix, message(i)); });
      } else {
        yield_until([&] { return writer.has_room(); });
        writer.write_small_send(0, prefix, message(i));
      }
    }
  });
  shm::LaneReader reader(*lane);
  for (std::uint32_t i = 0; i < count; ++i) {
    yield_until([&] { return reader.peek() != nullptr; });
    const shm::Cell& cell = *reader.peek();
    const std::uint32_t length = cell.record.length;
    const bool in_ring = message(i).size() > 44;
    EXPECT_TRUE(cell.record.place == (in_ring ? shm::Place::ring_after_prefix : shm::Place::cell));
    const Bytes payload = in_ring ? Bytes(reader.ring_at(length), length) : Bytes(cell.body).subspan(4, length - 4);
    EXPECT_TRUE(as_text(cell.body).starts_with("head") && as_text(payload) == as_text(message(i)));
    reader.consume(in_ring ? length : 0);
  }
}

TEST(ReactorGate, ThatIsSharedLetsInOneThreadAtATimeWhileOneWinsAndLosesTheBias) {
  BiasedLock biased_lock(true);
  std::uint64_t total = 0;
  std::atomic<std::uint64_t> by_main = 0;
  std::atomic<std::uint64_t> by_others = 0;
  // Each waits until the main thread has had a long run of its own.
  const auto interrupt = [&](const std::stop_token& stop, bool as_standby) {
    for (std::uint64_t next = 0; !stop.stop_requested(); std::this_thread::yield()) {
      if (by_main.load(std::memory_order_relaxed) < next) continue;
      if (!as_standby) {
        const BiasedLock::Guard guard(biased_lock);
        ++total;
      } else if (biased_lock.resume()) {
        ++total;
        biased_lock.unlock();
      }
      by_others.fetch_add(1, std::memory_order_relaxed);
      next = by_main.load(std::memory_order_relaxed) + 2000;
    }
  };
  {
    const std::jthread other(interrupt, false);
    const std::jthread standby(interrupt, true);
    while (by_others.load(std::memory_order_relaxed) < 200) {
      if (by_main.fetch_add(1, std::memory_order_relaxed) % 1500 == 0) std::this_thread::yield();
      const BiasedLock::Guard guard(biased_lock);
      ++total;
    }
  }
  EXPECT_EQ(total, by_main + by_others);
}

TEST(ReactorGate, LetsInOneThreadAtATimeAcrossTakeovers) {
  BiasedLock biased_lock(false);
  std::uint64_t total = 0;
  std::atomic<std::uint64_t> by_standby = 0;
  std::uint64_t by_owner = 0;
  {
    const std::jthread standby([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::yield()) {
        if (!biased_lock.take_over() || !biased_lock.resume()) continue;
        ++total;
        biased_lock.unlock();
        by_standby.fetch_add(1, std::memory_order_relaxed);
      }
    });
    for (; by_standby.load(std::memory_order_relaxed) < 50; ++by_owner) {
      if (by_owner % 512 == 0) std::this_thread::yield();
      const BiasedLock::Guard guard(biased_lock);
      ++total;
    }
  }
  EXPECT_EQ(total, by_owner + by_standby);
}

class ThreadWriter final : public PeerWriter {
 public:
  [[nodiscard]] std::uint32_t announced_key() const noexcept override { return held.load(); }
  [[nodiscard]] bool alive() const noexcept override { return true; }
  [[nodiscard]] bool gone() const noexcept override { return false; }
  std::atomic<std::uint32_t> held = 0;
};

TEST(Revoking, LeavesNoWriterOnceTheRegionIsIdle) {
  const auto domain = std::make_shared<ProtectionDomain>();
  const auto peer = std::make_shared<ThreadWriter>();
  peer->light = has_barrier(Reach::host);
  domain->add_peer(peer);
  const auto memory = domain->allocate(4096, Access::local_write);
  std::atomic<std::uint32_t> offered = 0;
  std::atomic<std::uint32_t> used = 0;

  const std::jthread writing([&](const std::stop_token& stop) {
    KeyView view;
    for (unsigned turn = 0; !stop.stop_requested(); ++turn) {
      const std::uint32_t key = offered.load(std::memory_order_relaxed);
      if (turn % 64 == 0) std::this_thread::yield();
      if (!domain->keys().look_up(key, view)) continue;
      announce(peer->held, key, peer->light);
      if (view.guard.live()) std::memset(pointer_to(view.host), 'p', view.length);
      peer->held.store(0, std::memory_order_release);
      used.store(key, std::memory_order_relaxed);
    }
  });
  for (int round = 0; round < 100; ++round) {
    const auto region = domain->register_memory(memory->bytes, Access::write, 0);
    offered.store(region->remote_key, std::memory_order_relaxed);
    yield_until([&] { return used.load(std::memory_order_relaxed) == region->remote_key; });
    region->revoke();
    yield_until([&] { return region->idle(); });
    std::memset(memory->bytes.data(), 'o', 4096);
    std::this_thread::yield();
    ASSERT_EQ(as_text(memory->bytes), std::string(4096, 'o'));
  }
}

TEST(Keys, DoNotRepeatAndDieWhenWithdrawn) {
  const auto table = std::make_unique<KeyTable>();
  KeyIssuer issuer(*table, {1, 2, 3, 4, 5, 6});
  std::set<std::uint32_t> seen{0};
  KeyView view;
  for (std::uint64_t i = 0; i < 70'000; ++i) {
    const std::uint32_t key = issuer.issue({.address = i});
    ASSERT_TRUE(seen.insert(key).second && table->look_up(key, view) && view.address == i);
    issuer.withdraw(key);
    ASSERT_FALSE(table->look_up(key, view));
  }
}

TEST(Keys, ATaggedOneIsLiveOnlyUnderItsLatestTagAndDisturbsNoOther) {
  const auto table = std::make_unique<KeyTable>();
  KeyIssuer issuer(*table, {1, 2, 3, 4, 5, 6});
  std::vector<std::pair<std::uint32_t, std::uint32_t>> keys;  // A plain one, and a tagged one.
  for (std::uint32_t i = 0; i < 10'000; ++i) {
    keys.emplace_back(issuer.issue({.address = i}), issuer.reserve_tagged() | i % 256);
    const KeyFields fields{.length = i};
    issuer.set_tagged(keys.back().second, &fields);
  }
  for (std::uint32_t i = 0; i < keys.size(); ++i) {
    const auto [plain, tagged] = keys[i];
    KeyView view;
    ASSERT_TRUE(table->look_up(tagged, view) && view.length == i);
    const KeyFields fields{.length = i + 1};
    issuer.set_tagged(tagged, &fields);
    ASSERT_TRUE(table->look_up(tagged, view) && view.length == i + 1) << "a cached view is stale";
    issuer.set_tagged(tagged ^ 1, &fields);
    ASSERT_TRUE(!table->look_up(tagged, view) && table->look_up(tagged ^ 1, view));
    issuer.release_tagged(tagged);
    ASSERT_FALSE(table->look_up(tagged ^ 1, view));
    ASSERT_TRUE(table->look_up(plain, view) && view.address == i);
    issuer.change(plain, {.address = i + 1});
    ASSERT_TRUE(table->look_up(plain, view) && view.address == i + 1);
  }
}

}  // namespace
}  // namespace yonder::soft
