#include "cli/recording/reader.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <system_error>

namespace yonder::cli::recording {
namespace {

std::FILE* open_to_read(const std::string& path) {
  if (std::FILE* file = std::fopen(path.c_str(), "rbe")) return file;
  const int number = errno;
  throw std::system_error(number, std::generic_category(), "cannot open " + path);
}

std::unique_ptr<Capture> open_capture(std::FILE* file, const std::string& name) {
  try {
    return Capture::open(file);
  } catch (const FormatError& error) {
    throw FormatError(fmt::format("{}: {}", name, error.what()));
  }
}

}  // namespace

Reader::Reader(const std::string& path, Side first_speaker) : Reader(open_to_read(path), path, first_speaker) {}

Reader::Reader(std::FILE* file, std::string name, Side first_speaker)
    : name_(std::move(name)), first_speaker_(first_speaker), capture_(open_capture(file, name_)) {}

std::optional<Event> Reader::next() {
  const std::optional<Segment> first = next_segment();
  if (!first) return {};
  event_place_ = place_;
  first_ = *first;
  if (first->offset != 0) {
    throw FormatError(fmt::format("{}: the first {} bytes of its message are missing", where(), first->offset));
  }
  Event event = first->event;
  if (first->length < event.size) join_rest(event, first->length);
  return event;
}

void Reader::join_rest(Event& event, std::uint32_t reached) {
  joined_.assign(event.bytes.begin(), event.bytes.end());
  while (reached < event.size) {
    const std::optional<Segment> segment = next_segment();
    if (!segment) {
      throw CutError(
          fmt::format("{}: the file is cut off after {} of this message's {} bytes", where(), reached, event.size));
    }
    const Event& part = segment->event;
    if (part.kind != Kind::message || part.connection != event.connection || part.side != event.side ||
        part.size != event.size || segment->offset != reached) {
      throw FormatError(fmt::format("{}: the message of packet {} should go on here, from its byte {}",
                                    describe(place_), event_place_.packet, reached));
    }
    // Bytes behind a snapped packet's gap are of no use.
    if (joined_.size() == reached) joined_.insert(joined_.end(), part.bytes.begin(), part.bytes.end());
    reached += segment->length;
  }
  event.bytes = joined_;
}

std::optional<Segment> Reader::next_segment() {
  place_ = {place_.packet + 1, capture_->position()};
  try {
    const std::optional<Packet> packet = capture_->next();
    if (!packet) return {};
    Segment segment = decode_packet(packet->kept, packet->length, packet->snap_length);
    segment.event.time = packet->time;
    if (segment.from_rmitm) assign_connection(segment);
    return segment;
  } catch (const CutError& error) {
    throw CutError(fmt::format("{}: {}", describe(place_), error.what()));
  } catch (const FormatError& error) {
    throw FormatError(fmt::format("{}: {}", describe(place_), error.what()));
  }
}

void Reader::assign_connection(Segment& segment) {
  const std::pair if_client(segment.source, segment.destination);
  const std::pair if_server(segment.destination, segment.source);
  Side& side = segment.event.side;
  side = first_speaker_;
  if (rmitm_connections_.contains(if_client)) side = Side::client;
  if (rmitm_connections_.contains(if_server)) side = Side::server;
  const auto next_number = static_cast<std::uint32_t>(rmitm_connections_.size() + 1);
  segment.event.connection =
      rmitm_connections_.try_emplace(side == Side::client ? if_client : if_server, next_number).first->second;
}

std::string Reader::describe(Place place) const {
  return fmt::format("{}: packet {}, at byte {}", name_, place.packet, place.byte);
}

}  // namespace yonder::cli::recording
