#include "cli/cluster/clocks.hpp"

#include <random>

namespace yonder::cli::cluster {
namespace {

constexpr int clock_rounds = 16;

Time clock_reading() noexcept { return Clock::now().time_since_epoch(); }

}  // namespace

void ClockOffset::add_round(Time asked, Time theirs, Time answered) noexcept {
  const Time half = (answered - asked + Time(1)) / 2;
  if (half < error) *this = {theirs - asked - half, half};
}

std::vector<ClockOffset> compare_clocks(Meeting& meeting) {
  if (meeting.rank() != 0) {
    for (int round = 0; round < clock_rounds; ++round) {
      meeting.receive(0, Note::Kind::clock);
      meeting.send(0, {Note::Kind::clock, {clock_reading().count()}});
    }
    return {};
  }
  std::vector<ClockOffset> offsets(meeting.ranks());
  offsets[0].error = {};
  for (Rank other = 1; other < meeting.ranks(); ++other) {
    for (int round = 0; round < clock_rounds; ++round) {
      const Time asked = clock_reading();
      meeting.send(other, {Note::Kind::clock});
      // Bounded, so that no sum of times overflows.
      const Time theirs(meeting.receive(other, Note::Kind::clock, 1).numbers[0] % (std::int64_t{1} << 61));
      offsets[other].add_round(asked, theirs, clock_reading());
    }
  }
  return offsets;
}

Start agree_on_start(Meeting& meeting, const std::vector<ClockOffset>& offsets) {
  using namespace std::chrono_literals;
  if (meeting.rank() != 0) {
    const Note note = meeting.receive(0, Note::Kind::start, 2);
    return {Clock::time_point(Time(note.numbers[0])), static_cast<std::uint64_t>(note.numbers[1])};
  }
  // Long enough for the news to reach every rank.
  Time lead = 50ms;
  for (const ClockOffset& offset : offsets) lead += 4 * offset.error;
  std::random_device random;
  const Start start{Clock::now() + lead, std::uniform_int_distribution<std::uint64_t>()(random)};
  for (Rank other = 1; other < meeting.ranks(); ++other) {
    const Time theirs = start.time.time_since_epoch() + offsets[other].ahead;
    meeting.send(other, {Note::Kind::start, {theirs.count(), static_cast<std::int64_t>(start.run)}});
  }
  meeting.check();
  return start;
}

}  // namespace yonder::cli::cluster
