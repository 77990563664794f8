#include "soft/iwarp/mpa.hpp"

#include <algorithm>

#include "base/errors.hpp"

namespace yonder::soft::iwarp {
namespace {

constexpr std::string_view key_of(bool reply) noexcept { return reply ? "MPA ID Rep Frame" : "MPA ID Req Frame"; }

// RFC 5044, 7.1.1, and RFC 6581, 6.
constexpr unsigned flag_markers = 0x80;
constexpr unsigned flag_crc = 0x40;
constexpr unsigned flag_rejected = 0x20;
constexpr unsigned flag_enhanced = 0x10;
// RFC 6581, 9: two flags above each of the 14-bit IRD and ORD.
constexpr unsigned high_flag = 0x8000;
constexpr unsigned low_flag = 0x4000;
constexpr unsigned count_mask = 0x3fff;
constexpr std::size_t enhancement_size = 4;

constexpr unsigned flag(bool set, unsigned bit) noexcept { return set ? bit : 0; }

}  // namespace

std::vector<std::byte> StartFrame::encode() const {
  std::vector<std::byte> data = private_data;
  if (proof_target) proof_target->append_to(data);
  const std::size_t length = data.size() + (enhanced ? enhancement_size : 0);
  std::vector<std::byte> frame(header_size + length);
  Writer writer(frame.data());
  writer.put(as_bytes(key_of(reply)));
  writer.put<1>(flag(markers, flag_markers) | flag(crc, flag_crc) | flag(rejected, flag_rejected) |
                flag(enhanced, flag_enhanced));
  writer.put<1>(revision).put<2>(length);
  if (enhanced) {
    writer.put<2>(reads_in | flag(peer_to_peer, high_flag) | flag(ready_by.send, low_flag));
    writer.put<2>(reads_out | flag(ready_by.write, high_flag) | flag(ready_by.read, low_flag));
  }
  writer.put(data);
  return frame;
}

std::size_t StartFrame::missing(Bytes so_far, bool reply) {
  const std::string_view start = as_text(so_far).substr(0, key_of(reply).size());
  if (!key_of(reply).starts_with(start)) {
    throw make_error(Errc::protocol, "the peer is not an RDMA (iWARP) endpoint: it began with '{}'; check the port",
                     printable(start));
  }
  if (so_far.size() < header_size) return header_size - so_far.size();
  const auto length = Reader(&so_far[header_size - 2]).get<std::uint16_t>();
  if (length > most_private_data) {
    throw make_error(Errc::protocol, "the peer's MPA frame has {} bytes of private data; the limit is {}", length,
                     most_private_data);
  }
  return header_size + length - std::min(so_far.size(), header_size + length);
}

StartFrame StartFrame::decode(Bytes frame, bool reply) {
  Reader reader(&frame[key_of(reply).size()]);
  const auto flags = reader.get<std::uint8_t>();
  StartFrame result{reply, (flags & flag_markers) != 0, (flags & flag_crc) != 0,
                    reply && (flags & flag_rejected) != 0};
  result.revision = reader.get<std::uint8_t>();
  if (result.revision != 1 && result.revision != 2) {
    throw make_error(Errc::protocol, "the peer speaks MPA revision {}; 1 and 2 are supported", result.revision);
  }
  Bytes rest = frame.subspan(header_size, reader.get<std::uint16_t>());
  result.enhanced = result.revision == 2 && (flags & flag_enhanced) != 0;
  if (result.enhanced && rest.size() < enhancement_size) {
    if (!result.rejected) throw Error(Errc::protocol, "the peer's enhanced MPA frame lacks its IRD and ORD");
    result.enhanced = false;
  }
  if (result.enhanced) {
    const auto in = reader.get<std::uint16_t>();
    const auto out = reader.get<std::uint16_t>();
    result.peer_to_peer = (in & high_flag) != 0;
    result.ready_by = {(in & low_flag) != 0, (out & high_flag) != 0, (out & low_flag) != 0};
    result.reads_in = in & count_mask;
    result.reads_out = out & count_mask;
    rest = rest.subspan(enhancement_size);
  }
  result.proof_target = device::ProofTarget::take_from(rest);
  result.private_data.assign(rest.begin(), rest.end());
  return result;
}

StartFrame make_request(bool crc, std::uint32_t reads, Bytes private_data) {
  return {.crc = crc,
          .peer_to_peer = true,
          .ready_by = {.write = true, .read = reads > 0},
          .reads_in = static_cast<std::uint16_t>(reads),
          .reads_out = static_cast<std::uint16_t>(reads),
          .private_data = {private_data.begin(), private_data.end()}};
}

StartFrame make_reply(const StartFrame& request, bool crc, std::uint32_t reads, Bytes private_data) {
  StartFrame reply{.reply = true,
                   .crc = crc || request.crc,
                   .revision = request.revision,
                   .enhanced = request.enhanced,
                   .private_data = {private_data.begin(), private_data.end()}};
  if (!request.enhanced) return reply;
  reply.reads_in = static_cast<std::uint16_t>(std::min<std::uint32_t>(reads, request.reads_out));
  reply.reads_out = static_cast<std::uint16_t>(std::min<std::uint32_t>(reads, request.reads_in));
  reply.peer_to_peer = request.peer_to_peer;
  if (!request.peer_to_peer) return reply;
  // If nothing offered suits us, RFC 6581 (9.2) has us name what does, and leaves the decision to the initiator.
  reply.ready_by.read = !request.ready_by.write && request.ready_by.read;
  reply.ready_by.write = !reply.ready_by.read;
  if (reply.ready_by.read) reply.reads_in = std::max<std::uint16_t>(reply.reads_in, 1);
  return reply;
}

Terms settle(const StartFrame& request, const StartFrame& reply, bool initiator, std::uint32_t reads) {
  if (reply.markers) throw Error(Errc::unsupported, "the peer needs MPA markers, which are not supported");
  Terms terms{request.crc || reply.crc, initiator, {}, reads, reads};
  terms.proof_target = initiator ? reply.proof_target : request.proof_target;
  if (!reply.enhanced) return terms;
  terms.reads_out = std::min<std::uint32_t>(reads, initiator ? reply.reads_in : reply.reads_out);
  if (!initiator) terms.reads_in = std::max<std::uint32_t>(reads, reply.reads_in);
  if (!reply.peer_to_peer) return terms;
  terms.ready_by.write = reply.ready_by.write;
  terms.ready_by.read = !reply.ready_by.write && reply.ready_by.read && terms.reads_out > 0;
  if (initiator && !terms.ready_by.write && !terms.ready_by.read) {
    throw Error(Errc::protocol, "the peer's MPA reply asks for a ready message that was not offered");
  }
  return terms;
}

}  // namespace yonder::soft::iwarp
