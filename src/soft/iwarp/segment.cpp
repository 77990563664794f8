#include "soft/iwarp/segment.hpp"

#include <isa-l/crc.h>

#include <array>

namespace yonder::soft::iwarp {
namespace {

/// Which segments a code is sent for.
enum class About : std::uint8_t { any, tagged, nothing };

struct TerminateCode {
  std::uint16_t code;
  Fault fault;
  About about = About::any;
};

// Layer, error type and code: RFC 5040, 4.8; RFC 5041, 7.2; RFC 5044, 8; RFC 7306, 8.2. The first that fits is
// sent.
constexpr std::array<TerminateCode, 23> terminate_codes{{
    {0x1100, Fault::bad_key, About::tagged},
    {0x1101, Fault::out_of_bounds, About::tagged},
    {0x1102, Fault::bad_key, About::nothing},
    {0x1103, Fault::out_of_bounds, About::nothing},
    {0x0100, Fault::bad_key},
    {0x0101, Fault::out_of_bounds},
    {0x0102, Fault::no_right},
    {0x0103, Fault::bad_key, About::nothing},
    {0x0104, Fault::out_of_bounds, About::nothing},
    {0x0109, Fault::cannot_invalidate},
    {0x0205, Fault::bad_version},
    {0x0206, Fault::bad_opcode},
    {0x0207, Fault::bad_request},
    {0x0000, Fault::local},
    {0x1000, Fault::local, About::nothing},
    {0x1104, Fault::bad_version, About::nothing},
    {0x1201, Fault::bad_queue},
    {0x1202, Fault::no_receive},
    {0x1203, Fault::bad_sequence},
    {0x1204, Fault::bad_offset},
    {0x1205, Fault::too_long},
    {0x1206, Fault::bad_version, About::nothing},
    {0x2002, Fault::bad_crc},
}};
constexpr std::uint16_t unspecified_error = 0x02ff;

// Which parts of the culprit follow: its length, its DDP header, its RDMA header.
constexpr unsigned has_length = 0x80;
constexpr unsigned has_ddp_header = 0x40;
constexpr unsigned has_rdma_header = 0x20;

/// Linux's siw driver, on little-endian hosts, swaps layer and type and puts the flags in the low bits. Without
/// flags, it shows in a code that means nothing the right way round.
bool is_mirrored(std::uint16_t code, unsigned flags) noexcept {
  return (flags & 0x07) != 0 || code >> 8 == 0x21 || (code > 0x0200 && code < 0x0205) ||
         (code >> 8 == 0x10 && code != 0x1000);
}

}  // namespace

Fault Segment::decode(Bytes header) noexcept {
  if (header.size() < tagged_header_size) return Fault::bad_request;
  Reader reader(header.data());
  const std::size_t size = reader.get<std::uint16_t>() + std::size_t{2};
  const auto ddp = reader.get<std::uint8_t>();
  const auto rdmap = reader.get<std::uint8_t>();
  if ((ddp & 0x03) != 1 || rdmap >> 6 != 1) return Fault::bad_version;
  verb = static_cast<Verb>(rdmap & 0x0f);
  const bool known = verb <= Verb::atomic_response;
  if (!known || is_tagged(verb) != ((ddp & 0x80) != 0)) return Fault::bad_opcode;
  if (std::min(size, header.size()) < header_size(verb)) return Fault::bad_request;

  last = (ddp & 0x40) != 0;
  length = static_cast<std::uint32_t>(size - header_size(verb));
  key = reader.get<std::uint32_t>();
  if (is_tagged(verb)) {
    sequence = 0;
    offset = reader.get<std::uint64_t>();
    return Fault::none;
  }
  const auto queue = reader.get<std::uint32_t>();
  sequence = reader.get<std::uint32_t>();
  offset = reader.get<std::uint32_t>();
  return queue == queue_of(verb) ? Fault::none : Fault::bad_queue;
}

std::uint32_t crc32c(Bytes bytes, std::uint32_t so_far) noexcept {
  auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
  return ~crc32_iscsi(data, static_cast<int>(bytes.size()), ~so_far);
}

void ReadRequest::encode(std::byte* to) const noexcept {
  Writer(to).put<4>(sink_key).put<8>(sink_offset).put<4>(length).put<4>(source_key).put<8>(source_offset);
}

ReadRequest ReadRequest::decode(const std::byte* from) noexcept {
  Reader reader(from);
  return {reader.get<std::uint32_t>(), reader.get<std::uint64_t>(), reader.get<std::uint32_t>(),
          reader.get<std::uint32_t>(), reader.get<std::uint64_t>()};
}

void AtomicRequest::encode(std::byte* to) const noexcept {
  Writer writer(to);
  writer.put<4>(operation).put<4>(id).put<4>(key).put<8>(offset);
  writer.put<8>(operand).put<8>(operand_mask).put<8>(compare).put<8>(compare_mask);
}

AtomicRequest AtomicRequest::decode(const std::byte* from) noexcept {
  Reader reader(from);
  return {reader.get<std::uint32_t>() & 0x0f, reader.get<std::uint32_t>(), reader.get<std::uint32_t>(),
          reader.get<std::uint64_t>(),        reader.get<std::uint64_t>(), reader.get<std::uint64_t>(),
          reader.get<std::uint64_t>(),        reader.get<std::uint64_t>()};
}

std::uint64_t AtomicRequest::apply(std::uint64_t word) const noexcept {
  // Adding without the top bit of each field keeps its carry inside the field.
  if (operation == fetch_add)
    return ((word & ~operand_mask) + (operand & ~operand_mask)) ^ ((word ^ operand) & operand_mask);
  if (((word ^ compare) & compare_mask) != 0) return word;
  return (word & ~operand_mask) | (operand & operand_mask);
}

std::size_t Terminate::encode(std::byte* to) const noexcept {
  std::uint16_t sent = unspecified_error;
  for (const TerminateCode& known : terminate_codes) {
    if (known.fault != fault || known.about == About::nothing) continue;
    if (known.about == About::tagged && !(culprit && is_tagged(culprit->verb))) continue;
    sent = known.code;
    break;
  }
  const unsigned flags = culprit ? has_length | has_ddp_header | (read ? has_rdma_header : 0) : 0;
  Writer(to).put<2>(sent).put<1>(flags).put<1>(0);
  if (!culprit) return 4;
  // MPA's length field is what the RFC calls the DDP segment length here.
  culprit->encode(to + 4);
  const std::size_t size = 4 + header_size(culprit->verb);
  if (!read) return size;
  read->encode(to + size);
  return size + ReadRequest::size;
}

Terminate Terminate::decode(Bytes body) noexcept {
  Terminate terminate;
  if (body.size() < 4) return terminate;
  Reader reader(body.data());
  terminate.code = reader.get<std::uint16_t>();
  unsigned flags = reader.get<std::uint8_t>();
  if (is_mirrored(terminate.code, flags)) {
    terminate.code = static_cast<std::uint16_t>((terminate.code & 0x0f00) << 4 | (terminate.code & 0xf000) >> 4 |
                                                (terminate.code & 0x00ff));
    flags = (flags & 0x02) != 0 ? has_ddp_header : 0;
  }
  for (const TerminateCode& known : terminate_codes) {
    if (known.code == terminate.code) terminate.fault = known.fault;
  }
  if (Segment segment; (flags & has_ddp_header) != 0 && segment.decode(body.subspan(4)) == Fault::none) {
    terminate.culprit = segment;
  }
  return terminate;
}

}  // namespace yonder::soft::iwarp
