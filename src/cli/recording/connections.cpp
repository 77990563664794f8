#include "cli/recording/connections.hpp"

#include <utility>

namespace yonder::cli::recording {

std::optional<Event> Connections::next(Reader& reader) {
  std::optional<Event> event = reader.next();
  if (!event) return {};
  const Segment& segment = reader.first_segment();
  const bool from_client = event->side == Side::client;
  const auto [place, is_new] =
      streams_.try_emplace({event->connection, from_client ? segment.source : segment.destination,
                            from_client ? segment.destination : segment.source});
  Stream& stream = place->second;
  if (is_new || stream.ended || (event->kind == Kind::open && from_client)) {
    stream = {.number = claim(event->connection), .overlaps = !is_new && !stream.ended};
  }
  stream.ended = event->kind > Kind::message;
  event->connection = stream.number;

  // The earlier connection's tap may have been killed. If it goes on instead, bytes are numbered twice.
  if (stream.overlaps && event->kind == Kind::message) {
    const auto expected = std::exchange(stream.next_sequence[from_client ? 0 : 1], segment.sequence + event->size);
    if (expected && static_cast<std::int32_t>(segment.sequence - *expected) < 0) {
      throw FormatError(reader.where() +
                        ": two connections with the same number and addresses are interleaved; "
                        "join their files end to end with: mergecap -a -w NEW FILE...");
    }
  }
  return event;
}

std::uint32_t Connections::claim(std::uint32_t wanted) {
  if (numbers_.insert(wanted).second) return wanted;
  while (!numbers_.insert(lowest_free_).second) ++lowest_free_;
  return lowest_free_;
}

}  // namespace yonder::cli::recording
