#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <filesystem>

#include "cli/recording/faults.hpp"
#include "cli/recording/reader.hpp"
#include "cli/recording/writer.hpp"
#include "cli/status.hpp"
#include "cli/units.hpp"
#include "unit/seeded.hpp"

namespace yonder::cli::recording {
namespace {

using namespace std::chrono_literals;

/// A recording of random events, in a file with no name.
class RandomRecording {
 public:
  struct Entry {
    Event event;
    std::vector<std::byte> bytes;
    std::uintmax_t end = 0;  ///< The file's size with it.
  };

  RandomRecording(Seeded& random, std::uint64_t snap) {
    Writer writer({.path = path, .snap = snap});
    std::vector<Encoder> connections;
    for (std::uint16_t number = 1; number <= 3; ++number) connections.emplace_back(Endpoint{}, Endpoint{}, number);
    for (Entry& entry : entries) {
      Event& event = entry.event;
      event = {.kind = random.coin() ? Kind::message : static_cast<Kind>(1 + random.below(5)),
               .side = random.coin() ? Side::client : Side::server,
               .connection = 1 + random.below(3),
               .time = std::chrono::microseconds(random.any() % (1ULL << 50)),
               .corrupted = random.coin()};
      if (event.kind == Kind::open) event.size = random.below(33);
      if (event.kind == Kind::message) {
        event.size =
            random.coin() ? random.below(100) : (1 + random.below(2)) * largest_segment - 1 + random.below(3);
      }
      entry.bytes = random.bytes(event.size);
      event.bytes = entry.bytes;
      writer.write(connections[event.connection - 1], event);
      entry.end = std::filesystem::file_size(path);
    }
  }

  Descriptor file{memfd_create("recording", MFD_CLOEXEC), "memfd_create"};
  std::string path = fmt::format("/proc/self/fd/{}", file.get());
  std::array<Entry, 8> entries;
};

auto fields_of(const Event& event) {
  return std::tuple(event.kind, event.side, event.connection, event.time.count(), event.size, event.corrupted);
}

TEST(Recording, EventsComeBackAsWrittenUpToTheSnapLength) {
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    Seeded random(seed);
    const auto snap = std::to_array<std::size_t>({largest_message, 0, 50, largest_segment, 70'000})[seed % 5];
    const RandomRecording recording(random, snap);
    Reader reader(recording.path, Side::client);
    for (const auto& [written, bytes, end] : recording.entries) {
      const std::optional<Event> read = reader.next();
      ASSERT_TRUE(read);
      EXPECT_EQ(fields_of(*read), fields_of(written));
      const std::size_t kept = written.kind == Kind::message ? std::min(snap, bytes.size()) : bytes.size();
      EXPECT_TRUE(std::ranges::equal(read->bytes, written.bytes.first(kept)));
      EXPECT_EQ(read->is_whole(), kept == bytes.size());
    }
    EXPECT_FALSE(reader.next());
  }
}

TEST(Recording, AFileCutAnywhereGivesItsWholeEventsAndThenSaysSo) {
  constexpr std::uintmax_t file_header = 24;
  constexpr std::uintmax_t full_packet = 16 + 84 + largest_segment;
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    Seeded random(seed);
    const RandomRecording recording(random, largest_message);
    std::vector<std::uintmax_t> sizes;
    std::uintmax_t start = file_header;
    for (const auto& entry : recording.entries) {
      sizes.insert(sizes.end(),
                   {start, start + 1, start + 16, start + random.below(entry.end - start), entry.end - 1});
      if (start + full_packet < entry.end) sizes.push_back(start + full_packet);
      start = entry.end;
    }
    std::ranges::sort(sizes, std::greater());
    for (const std::uintmax_t size : sizes) {
      SCOPED_TRACE(fmt::format("seed {}, size {}", seed, size));
      std::filesystem::resize_file(recording.path, size);
      Reader reader(recording.path, Side::client);
      std::uintmax_t reached = file_header;
      for (const auto& entry : recording.entries) {
        if (entry.end > size) break;
        EXPECT_EQ(fields_of(reader.next().value()), fields_of(entry.event));
        reached = entry.end;
      }
      if (reached == size) {
        EXPECT_FALSE(reader.next());
      } else {
        EXPECT_THROW(reader.next(), CutError);
      }
    }
  }
}

TEST(Faults, ComeAtTheirRatesAndDoNotMoveEachOther) {
  Faults all({.corrupt = 0.25, .drop = 0.5, .delay = {1ms, 2ms}}, 7, 1, Side::client);
  Faults corrupting({.corrupt = 0.25}, 7, 1, Side::client);
  Faults other_side({.corrupt = 0.25}, 7, 1, Side::server);
  int flips = 0;
  int drops = 0;
  int disagreements = 0;
  for (int i = 0; i < 4000; ++i) {
    const Fate fate = all.next(3);
    const Fate only_corrupted = corrupting.next(3);
    ASSERT_EQ(fate.flipped_bit, only_corrupted.flipped_bit);
    ASSERT_TRUE(!only_corrupted.drop && only_corrupted.delay == 0s);
    ASSERT_TRUE(fate.delay >= 1ms && fate.delay <= 2ms && fate.flipped_bit.value_or(0) < 24);
    flips += fate.flipped_bit ? 1 : 0;
    drops += fate.drop ? 1 : 0;
    disagreements += fate.flipped_bit != other_side.next(3).flipped_bit ? 1 : 0;
  }
  EXPECT_NEAR(flips, 1000, 120);
  EXPECT_NEAR(drops, 2000, 130);
  EXPECT_GT(disagreements, 1000);
  EXPECT_FALSE(Faults({.corrupt = 1}, 7, 1, Side::client).next(0).flipped_bit);
}

TEST(Units, AChanceIsAFractionOrAPercentage) {
  EXPECT_DOUBLE_EQ(parse_chance("0.25"), 0.25);
  EXPECT_DOUBLE_EQ(parse_chance("25 %"), 0.25);
  EXPECT_EQ(parse_chance("1"), 1);
  for (const char* wrong : {"", "1.5", "101%", "-0.1", "nan", "often"})
    EXPECT_THROW(parse_chance(wrong), UsageError);
}

TEST(Units, RoundedSizesTakeTheLargestUnit) {
  EXPECT_EQ(format_rounded_size(0), "0 B");
  EXPECT_EQ(format_rounded_size(1023), "1023 B");
  EXPECT_EQ(format_rounded_size(1.5 * (1 << 20)), "1.5 MiB");
}

}  // namespace
}  // namespace yonder::cli::recording
