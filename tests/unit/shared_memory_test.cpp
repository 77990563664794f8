// The arena, the cache of peers' mappings and a shm session, with both sides in one process.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <fstream>

#include "connection/loop/dispatcher.hpp"
#include "soft/shm/peer_memory.hpp"
#include "soft/shm/session.hpp"
#include "unit/seeded.hpp"

namespace yonder::soft::shm {
namespace {

constexpr std::size_t segment_size = 64 << 10;

struct stat status_of(const Descriptor& file) {
  struct stat status{};
  EXPECT_EQ(fstat(file.get(), &status), 0);
  return status;
}

/// A domain, and peers of it that share a cache.
struct Owner {
  explicit Owner(const MappingCache::Limits& limits = {}) : cache(limits) {}

  [[nodiscard]] std::shared_ptr<device::Region> allocate(std::size_t size = segment_size) const {
    return domain->allocate(size, Access::local_write | Access::read | Access::write);
  }
  PeerMemory connect() {
    return {domain->key_file(), Descriptor(fcntl(domain->arena_file().get(), F_DUPFD_CLOEXEC, 0), "dup"), files,
            cache};
  }
  [[nodiscard]] std::uint64_t offset_of(const device::Region& region) const {
    KeyView view;
    EXPECT_TRUE(domain->keys().look_up(region.remote_key, view));
    return view.arena_offset;
  }
  /// By the owner and by its peers together. The kernel merges mappings, so their number would say little.
  [[nodiscard]] std::size_t mapped_segments() const {
    const std::string inode = ' ' + std::to_string(status_of(domain->arena_file()).st_ino) + ' ';
    std::size_t bytes = 0;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.find(inode) == line.npos || line.find("yonder-memory") == line.npos) continue;
      bytes += std::stoull(line.substr(line.find('-') + 1), nullptr, 16) - std::stoull(line, nullptr, 16);
    }
    return bytes / segment_size;
  }

  std::shared_ptr<ProtectionDomain> domain = std::make_shared<ProtectionDomain>();
  MappingCache cache;
  Descriptor no_socket;
  FileExchange files{no_socket};
};

std::byte* reach(PeerMemory& peer, const device::Region& region) {
  return peer.look_up(region.remote_key) && peer.reachable() ? peer.at(region.address) : nullptr;
}

using Regions = std::vector<std::shared_ptr<device::Region>>;

Regions numbered_regions(const Owner& owner, std::size_t count) {
  Regions regions;
  for (std::size_t i = 0; i < count; ++i) regions.emplace_back(owner.allocate())->bytes[0] = std::byte(i + 1);
  return regions;
}

TEST(PeerMappings, AreSharedBetweenConnectionsAndEndWithTheLast) {
  Owner owner;
  const Regions regions = numbered_regions(owner, 20);
  {
    PeerMemory first = owner.connect();
    PeerMemory second = owner.connect();
    for (const auto& region : regions) {
      ASSERT_NE(reach(first, *region), nullptr);
      EXPECT_EQ(reach(first, *region), reach(second, *region));
    }
    EXPECT_EQ(owner.mapped_segments(), 20U + 20);
  }
  EXPECT_EQ(owner.mapped_segments(), 20U);
}

TEST(PeerMappings, StayWithinEitherLimitAndMostSurviveACycleThatIsALittleTooLong) {
  for (const MappingCache::Limits limits : {MappingCache::Limits{.mappings = 100}, {.bytes = 100 * segment_size}}) {
    Owner owner(limits);
    const Regions regions = numbered_regions(owner, 110);
    PeerMemory peer = owner.connect();
    std::size_t misses = 0;
    for (std::size_t step = 0; step < 5 * regions.size(); ++step) {
      const device::Region& region = *regions[step % regions.size()];
      const std::byte* mapped = reach(peer, region);
      ASSERT_NE(mapped, nullptr);
      // A fresh mapping has no page yet, which its entry in the page map shows.
      std::ifstream pages;
      pages.rdbuf()->pubsetbuf(nullptr, 0);
      pages.open("/proc/self/pagemap", std::ios::binary);
      std::uint64_t entry = 0;
      ASSERT_TRUE(pages.seekg(static_cast<std::streamoff>(address_of(mapped) / page_size() * 8))
                      .read(reinterpret_cast<char*>(&entry), 8));
      misses += step >= regions.size() && entry >> 63 == 0 ? 1 : 0;
      ASSERT_EQ(*mapped, region.bytes[0]);
    }
    EXPECT_EQ(owner.mapped_segments(), 110U + 100);
    EXPECT_GT(misses, 0U);
    EXPECT_LT(misses, 4 * regions.size() / 3);
  }
}

TEST(PeerMappings, ThatAConnectionIsUsingAreNotEvicted) {
  Owner owner({.mappings = 2});
  const Regions regions = numbered_regions(owner, 30);
  PeerMemory idle = owner.connect();
  PeerMemory busy = owner.connect();
  const std::byte* kept = reach(idle, *regions[0]);
  for (const auto& region : regions) ASSERT_EQ(*reach(busy, *region), region->bytes[0]);
  EXPECT_EQ(*kept, std::byte{1});
  EXPECT_LE(owner.mapped_segments(), 30U + 3);
}

TEST(PeerMappings, GoWithTheirSegmentButNotWithAGrantOfIt) {
  Owner owner;
  Regions regions = numbered_regions(owner, 10);
  PeerMemory peer = owner.connect();
  for (const auto& region : regions) {
    const auto grant = owner.domain->register_memory(region->bytes.first(8), Access::read, 0);
    ASSERT_EQ(*reach(peer, *grant), region->bytes[0]);
  }
  regions.resize(6);
  peer.drop_freed();
  EXPECT_EQ(owner.mapped_segments(), 6U + 6);
  const std::uint32_t key = regions.back()->remote_key;
  ASSERT_TRUE(peer.look_up(key));
  regions.clear();
  EXPECT_FALSE(peer.look_up(key));
  EXPECT_EQ(owner.mapped_segments(), 0U);
}

TEST(PeerMappings, OpenALiveKeyAgainAfterADeadOneWasLookedUp) {
  Owner owner;
  const auto live = owner.allocate();
  const std::uint32_t dead = owner.allocate()->remote_key;
  PeerMemory peer = owner.connect();
  ASSERT_TRUE(peer.look_up(live->remote_key));
  EXPECT_FALSE(peer.look_up(dead));
  ASSERT_TRUE(peer.look_up(live->remote_key));
  EXPECT_NE(peer.open(live->remote_key, Access::read).find(live->address, 8), nullptr);
}

TEST(Arenas, ReuseFreedRangesAsZerosThatPeersSeeAndNeverOverlap) {
  Owner owner({.mappings = 8});
  PeerMemory peer = owner.connect();
  Seeded random(4);
  Regions regions(12);
  for (int step = 1; step < 2000; ++step) {
    auto& region = regions[random.below(12)];
    if (region) {
      const std::byte* mapped = reach(peer, *region);
      ASSERT_NE(mapped, nullptr);
      const auto mark = std::byte(region->remote_key | 1);
      ASSERT_TRUE(mapped[0] == mark && mapped[region->bytes.size() - 1] == mark);
    }
    region.reset();
    region = owner.allocate(random.below(8) == 0 ? huge_page_size : page_size() * (1 + random.below(4)));
    ASSERT_TRUE(region->bytes.front() == std::byte{} && region->bytes.back() == std::byte{});
    region->bytes.front() = region->bytes.back() = std::byte(region->remote_key | 1);
  }
  const auto longest = static_cast<std::size_t>(status_of(owner.domain->arena_file()).st_size);
  EXPECT_LE(longest, 24 * huge_page_size);
  regions.clear();
  EXPECT_EQ(status_of(owner.domain->arena_file()).st_blocks, 0);
  EXPECT_EQ(owner.offset_of(*owner.allocate(longest)), 0U);
}

/// The two sessions of a connection. The owner's is known to its domain.
struct Sessions {
  explicit Sessions(const Owner& owner) {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), 0);
    const Descriptor lanes = create_shared_file("lanes", sizeof(Lanes));
    ours = std::make_shared<Session>(Descriptor(ends[0], "socketpair"), lanes, false);
    theirs = std::make_shared<Session>(Descriptor(ends[1], "socketpair"), lanes, true);
    owner.domain->add_peer(ours);
  }

  std::shared_ptr<Session> ours;
  std::shared_ptr<Session> theirs;
};

TEST(Arenas, DoNotReuseARangeWhileAStoppedPeerMayWriteToIt) {
  for (const bool dies : {false, true}) {
    Owner owner;
    Sessions sessions(owner);
    PeerMemory peer = owner.connect();
    auto region = owner.allocate();
    std::byte* target = reach(peer, *region);
    sessions.theirs->out.held_key = region->remote_key;
    region.reset();
    sessions.ours->end(1);
    owner.domain->drop_peer(*sessions.ours);

    const auto next = owner.allocate();
    *target = std::byte{1};
    EXPECT_EQ(next->bytes[0], std::byte{});
    if (dies) {
      sessions.theirs.reset();
    } else {
      sessions.theirs->out.held_key = 0;
    }
    region = owner.allocate();
    EXPECT_EQ(owner.offset_of(*region), 0U);
    EXPECT_EQ(region->bytes[0], std::byte{});
  }
}

TEST(Arenas, ReuseARangeWhileAPeerWritesElsewhere) {
  Owner owner;
  const Sessions sessions(owner);
  const auto busy = owner.allocate();
  sessions.theirs->out.held_key = busy->remote_key;
  const std::uint64_t freed = owner.offset_of(*owner.allocate());
  EXPECT_EQ(owner.offset_of(*owner.allocate()), freed);
}

TEST(Arenas, GiveBackWhatALateReadHasRefilledOnceItsConnectionEnds) {
  Owner owner;
  const Sessions sessions(owner);
  PeerMemory peer = owner.connect();
  const volatile std::byte* source = reach(peer, *owner.allocate());
  const std::byte late = *source;
  EXPECT_EQ(late, std::byte{});
  ASSERT_GT(status_of(owner.domain->arena_file()).st_blocks, 0);
  sessions.ours->end(1);
  owner.domain->drop_peer(*sessions.ours);
  EXPECT_EQ(status_of(owner.domain->arena_file()).st_blocks, 0);
}

TEST(DispatcherTags, AreNeverZeroThoughTheirGenerationWrapsAround) {
  struct Nobody final : detail::Recipient {
    void on_event(rdma::Event& /*event*/) noexcept override {}
    void on_context_end() noexcept override {}
  } nobody;
  detail::Dispatcher dispatcher(Standby::off);
  const std::uint64_t first = dispatcher.add(nobody);
  std::uint64_t tag = first;
  do {
    dispatcher.remove(tag);
    tag = dispatcher.add(nobody);
  } while (tag != 0 && tag != first);
  EXPECT_EQ(tag, first);
}

}  // namespace
}  // namespace yonder::soft::shm
