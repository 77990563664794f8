#include "cli/recording/reader.hpp"

#include <fmt/core.h>
#include <pcap/pcap.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

namespace yonder::cli::recording {
namespace {

std::FILE* open_to_read(const std::string& path) {
  if (std::FILE* file = std::fopen(path.c_str(), "rbe")) return file;
  const int number = errno;
  throw std::system_error(number, std::generic_category(), "cannot open " + path);
}

pcap_t* open_capture(std::FILE* file, const std::string& name) {
  std::array<char, PCAP_ERRBUF_SIZE> cause{};
  if (pcap_t* capture = pcap_fopen_offline(file, cause.data())) return capture;
  const bool ended = std::feof(file) != 0;
  const long size = std::ftell(file);
  std::fclose(file);
  if (ended && size == 0) throw FormatError(name + ": it is empty");
  if (ended) throw FormatError(fmt::format("{}: it is cut off at byte {}, within its header", name, size));
  throw FormatError(fmt::format("{}: byte 0: it is not a pcap or pcapng file ({})", name, cause.data()));
}

/// pcapng has room for times that would overflow.
std::chrono::microseconds time_of(const timeval& stamp) {
  return std::chrono::seconds(std::clamp<std::int64_t>(stamp.tv_sec, 0, std::int64_t{1} << 32)) +
         std::chrono::microseconds(std::clamp<std::int64_t>(stamp.tv_usec, 0, 999'999));
}

}  // namespace

Reader::Reader(const std::string& path, Side first_speaker) : Reader(open_to_read(path), path, first_speaker) {}

Reader::Reader(std::FILE* file, std::string name, Side first_speaker)
    : name_(std::move(name)), first_speaker_(first_speaker), capture_(open_capture(file, name_), pcap_close) {
  const int link = pcap_datalink(capture_.get());
  if (link == DLT_RAW || link == DLT_IPV6) return;
  throw FormatError(fmt::format("{}: its header says that it is a foreign capture, of {}; a recording holds raw IP",
                                name_, pcap_datalink_val_to_description_or_dlt(link)));
}

std::optional<Event> Reader::next() {
  const std::optional<Segment> first = next_segment();
  if (!first) return {};
  event_place_ = place_;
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
  std::FILE* file = pcap_file(capture_.get());
  place_ = {place_.packet + 1, std::ftell(file)};
  pcap_pkthdr* header = nullptr;
  const u_char* data = nullptr;
  const int status = pcap_next_ex(capture_.get(), &header, &data);
  if (status == PCAP_ERROR_BREAK) return {};
  if (status != 1 && std::feof(file) != 0) {
    throw CutError(fmt::format("{}: the file is cut off at byte {}", describe(place_), std::ftell(file)));
  }
  if (status != 1)
    throw FormatError(fmt::format("{}: it is damaged: {}", describe(place_), pcap_geterr(capture_.get())));
  try {
    Segment segment = decode_packet(std::as_bytes(std::span(data, header->caplen)), header->len,
                                    static_cast<std::size_t>(pcap_snapshot(capture_.get())));
    segment.event.time = time_of(header->ts);
    if (segment.from_rmitm) assign_connection(segment);
    return segment;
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
