#include "cli/recording/packet.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "base/bytes.hpp"

namespace yonder::cli::recording {
namespace {

// RFC 8200, 3 and 4.6.
constexpr std::size_t ip_header_size = 40;
constexpr unsigned next_is_tcp = 6;
constexpr unsigned next_is_options = 60;
// RFC 4727, 3.5: an option for experiments, which those who do not know it skip.
constexpr unsigned mark_option = 0x1e;
constexpr std::uint64_t mark_name = 0x796f'6e64'6572;  // "yonder"
constexpr std::size_t mark_size = 24;                  // With its extension header, and without private data.
constexpr unsigned mark_kind = 0x0f;
constexpr unsigned mark_corrupted = 0x40;
constexpr unsigned mark_from_server = 0x80;

// RFC 9293, 3.1.
constexpr std::size_t tcp_header_size = 20;
constexpr std::size_t tcp_checksum_place = 16;
constexpr unsigned tcp_fin = 0x01;
constexpr unsigned tcp_syn = 0x02;
constexpr unsigned tcp_rst = 0x04;
constexpr unsigned tcp_psh = 0x08;
constexpr unsigned tcp_ack = 0x10;
// RFC 7323, 2.2, behind a no-op. In a window of 1 GiB, Wireshark finds no message too long.
constexpr std::uint32_t tcp_window_scale = 0x01'03'03'0e;

constexpr std::size_t rmitm_header_size = ip_header_size + tcp_header_size;
constexpr std::size_t rmitm_least_clip = 65'535;

constexpr std::size_t index_of(Side side) noexcept { return static_cast<std::size_t>(side); }

void append_bytes(std::vector<std::byte>& to, Bytes bytes) { to.insert(to.end(), bytes.begin(), bytes.end()); }

void store_16(std::vector<std::byte>& packet, std::size_t place, std::uint64_t value) {
  packet[place] = static_cast<std::byte>(value >> 8);
  packet[place + 1] = static_cast<std::byte>(value);
}

/// RFC 1071, before folding.
std::uint64_t sum_of_words(Bytes bytes) {
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) sum += std::to_integer<unsigned>(bytes[i]) << (i % 2 == 0 ? 8 : 0);
  return sum;
}

void append_mark(std::vector<std::byte>& packet, const Event& event, std::uint32_t offset) {
  const Bytes private_data = event.kind == Kind::open ? event.bytes : Bytes{};
  const std::size_t size = (mark_size + private_data.size() + 7) / 8 * 8;
  const std::size_t end = packet.size() + size;
  append_big_endian(packet, next_is_tcp, 1);
  append_big_endian(packet, size / 8 - 1, 1);
  append_big_endian(packet, mark_option, 1);
  append_big_endian(packet, size - 4, 1);
  append_big_endian(packet, mark_name, 6);
  append_big_endian(packet, format_version, 1);
  append_big_endian(packet,
                    static_cast<unsigned>(event.kind) | (event.corrupted ? mark_corrupted : 0) |
                        (event.side == Side::server ? mark_from_server : 0),
                    1);
  append_big_endian(packet, event.connection, 4);
  append_big_endian(packet, event.size, 4);
  append_big_endian(packet, offset, 4);
  append_bytes(packet, private_data);
  packet.resize(end);
}

unsigned tcp_flags(const Event& event, bool last) {
  switch (event.kind) {
    case Kind::open: return event.side == Side::client ? tcp_syn : tcp_syn | tcp_ack;
    case Kind::message: return last ? tcp_ack | tcp_psh : tcp_ack;
    case Kind::close: return tcp_ack | tcp_fin;
    default: return tcp_ack | tcp_rst;
  }
}

/// Takes a packet's headers apart, and tells a snapped packet from a malformed one.
class Headers {
 public:
  Headers(Bytes kept, std::size_t length) noexcept : kept_(kept), length_(length) {}

  Bytes take(std::size_t size) {
    if (size > length_ - place_) throw FormatError("it is damaged: its headers are longer than the packet");
    if (size > kept_.size() - place_) {
      throw FormatError(fmt::format("it was snapped to {} bytes, within its headers", kept_.size()));
    }
    place_ += size;
    return kept_.subspan(place_ - size, size);
  }
  std::uint64_t number(std::size_t width) {
    Bytes bytes = take(width);
    return take_big_endian(bytes, width);
  }

  [[nodiscard]] Bytes payload() const noexcept { return kept_.subspan(place_); }
  [[nodiscard]] std::size_t payload_length() const noexcept { return length_ - place_; }

 private:
  Bytes kept_;
  std::size_t length_;
  std::size_t place_ = 0;
};

void decode_marked(Headers& headers, Segment& segment) {
  const std::uint64_t next = headers.number(1);
  const std::size_t size = (headers.number(1) + 1) * 8;
  if (headers.number(2) >> 8 != mark_option || headers.number(6) != mark_name) throw_foreign();
  if (const std::uint64_t version = headers.number(1); version != format_version) {
    throw FormatError(fmt::format("it has version {} of the recording format, and this yonder reads version {}{}",
                                  version, format_version, version > format_version ? "; use a newer yonder" : ""));
  }
  Event& event = segment.event;
  const std::uint64_t flags = headers.number(1);
  event.kind = static_cast<Kind>(flags & mark_kind);
  event.side = (flags & mark_from_server) != 0 ? Side::server : Side::client;
  event.corrupted = (flags & mark_corrupted) != 0;
  event.connection = static_cast<std::uint32_t>(headers.number(4));
  event.size = static_cast<std::uint32_t>(headers.number(4));
  segment.offset = static_cast<std::uint32_t>(headers.number(4));
  if (next != next_is_tcp || size < mark_size || event.kind < Kind::open || event.kind > Kind::dropped) {
    throw FormatError("it is damaged: its mark is malformed");
  }
  const Bytes rest_of_mark = headers.take(size - mark_size);

  Bytes tcp = headers.take(tcp_header_size);
  const std::size_t tcp_size = std::to_integer<std::size_t>(tcp[12] >> 4) * 4;
  segment.source.port = static_cast<std::uint16_t>(take_big_endian(tcp, 2));
  segment.destination.port = static_cast<std::uint16_t>(take_big_endian(tcp, 2));
  segment.sequence = static_cast<std::uint32_t>(take_big_endian(tcp, 4));
  if (tcp_size < tcp_header_size) throw FormatError("it is damaged: its TCP header is malformed");
  headers.take(tcp_size - tcp_header_size);

  const bool message = event.kind == Kind::message;
  event.bytes =
      message ? headers.payload() : rest_of_mark.first(std::min<std::size_t>(event.size, rest_of_mark.size()));
  const std::size_t length = message ? headers.payload_length() : event.bytes.size();
  if (event.size > largest_message || segment.offset + length > event.size || (!message && length != event.size)) {
    throw FormatError("it is damaged: its length contradicts its mark");
  }
  segment.length = static_cast<std::uint32_t>(length);
}

void decode_rmitms(Headers& headers, Segment& segment, std::size_t ip_length, std::size_t snap_length) {
  segment.from_rmitm = true;
  segment.source.port = static_cast<std::uint16_t>(headers.number(2));
  segment.destination.port = static_cast<std::uint16_t>(headers.number(2));
  headers.take(8);
  // Always a header of five words, a bare ACK and a window of 100.
  if (headers.number(4) != 0x50'10'0064) throw_foreign();
  headers.take(4);
  if (headers.payload_length() > largest_message) throw FormatError("it is damaged: it is longer than 1 GiB");
  segment.event.size = segment.length = static_cast<std::uint32_t>(headers.payload_length());
  segment.event.bytes = headers.payload();

  // rmitm clips even the full length, to the file's snap length. Some releases put that in the IP header, and some
  // the true length of the TCP segment; both wrap at 64 KiB.
  const std::size_t length = rmitm_header_size + segment.length;
  const bool lengths_agree = ip_length == length % 65'536 || ip_length == (length - ip_header_size) % 65'536;
  segment.event.clipped =
      length >= rmitm_least_clip && (length == rmitm_least_clip || length == snap_length || !lengths_agree);
}

}  // namespace

void throw_foreign() {
  throw FormatError(
      "it is a foreign packet, which neither yonder tap nor mooshika's rmitm wrote; keep only the tap's with: "
      "tshark -r FILE -Y 'ipv6.opt.type == 0x1e' -w NEW");
}

Encoder::Encoder(Endpoint client, Endpoint server, std::uint32_t connection) noexcept
    // Wireshark tells connections that share their ports apart by their first sequence numbers.
    : ends_{client, server}, sequence_{connection, connection} {}

void Encoder::encode(const Event& event, std::size_t snap, const Sink& sink) {
  Bytes rest = event.kind == Kind::message ? event.bytes : Bytes{};
  std::uint32_t offset = 0;
  do {
    const Bytes payload = rest.first(std::min<std::size_t>(rest.size(), largest_segment));
    rest = rest.subspan(payload.size());
    packet_.clear();
    append_big_endian(packet_, 0x6000'0000, 4);
    append_big_endian(packet_, 0, 2);
    append_big_endian(packet_, next_is_options, 1);
    append_big_endian(packet_, 64, 1);
    for (const Side side : {event.side, other(event.side)}) {
      append_bytes(packet_, std::as_bytes(std::span(ends_[index_of(side)].ip)));
    }
    append_mark(packet_, event, offset);
    const std::size_t tcp_start = packet_.size();
    append_tcp_header(event, rest.empty());

    const std::size_t length = packet_.size() + payload.size();
    store_16(packet_, 4, length - ip_header_size);
    std::uint64_t sum = sum_of_words(Bytes(packet_).subspan(8, 32)) + next_is_tcp + (length - tcp_start) +
                        sum_of_words(Bytes(packet_).subspan(tcp_start)) + sum_of_words(payload);
    while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
    store_16(packet_, tcp_start + tcp_checksum_place, ~sum);
    append_bytes(packet_, payload.first(std::min(payload.size(), snap - std::min<std::size_t>(snap, offset))));
    sink(packet_, length);

    const auto size = static_cast<std::uint32_t>(payload.size());
    sequence_[index_of(event.side)] += event.kind == Kind::open ? 1 : size;
    offset += size;
  } while (!rest.empty());
}

void Encoder::append_tcp_header(const Event& event, bool last) {
  const std::size_t from = index_of(event.side);
  const std::size_t to = index_of(other(event.side));
  const unsigned flags = tcp_flags(event, last);
  const bool opening = event.kind == Kind::open;
  append_big_endian(packet_, ends_[from].port, 2);
  append_big_endian(packet_, ends_[to].port, 2);
  append_big_endian(packet_, sequence_[from], 4);
  append_big_endian(packet_, (flags & tcp_ack) != 0 ? sequence_[to] : 0, 4);
  append_big_endian(packet_, opening ? 0x60 : 0x50, 1);  // The header's words.
  append_big_endian(packet_, flags, 1);
  append_big_endian(packet_, 0xffff, 2);  // The window.
  append_big_endian(packet_, 0, 4);       // The checksum, for now, and the urgent pointer.
  if (opening) append_big_endian(packet_, tcp_window_scale, 4);
}

Segment decode_packet(Bytes kept, std::size_t length, std::size_t snap_length) {
  if (kept.size() > length) throw FormatError("it is damaged: it has more bytes than its length");
  Headers headers(kept, length);
  if (headers.number(1) >> 4 != 6) throw_foreign();
  headers.take(3);
  const std::size_t ip_length = headers.number(2);
  const std::uint64_t next = headers.number(1);
  const std::uint64_t hop_limit = headers.number(1);
  Segment segment;
  for (Endpoint* end : {&segment.source, &segment.destination}) {
    std::memcpy(end->ip.data(), headers.take(end->ip.size()).data(), end->ip.size());
  }
  if (next == next_is_options) {
    decode_marked(headers, segment);
  } else if (next == next_is_tcp && hop_limit == 1) {
    decode_rmitms(headers, segment, ip_length, snap_length);
  } else {
    throw_foreign();
  }
  return segment;
}

}  // namespace yonder::cli::recording
