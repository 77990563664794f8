#include "offload/format.hpp"

#include <algorithm>

#include "base/errors.hpp"

namespace yonder::offload {
namespace {

constexpr std::uint8_t value_version = 1;
constexpr std::size_t area_size = 25;
constexpr std::size_t ticket_prefix = 25;

Reader open_value(Bytes bytes, bool size_fits, std::string_view what) {
  if (!size_fits || bytes[0] != std::byte{value_version}) {
    throw make_error(Errc::invalid_argument, "these {} bytes are not an encoded {}: the {} is wrong", bytes.size(),
                     what, size_fits ? "version" : "length");
  }
  return Reader(&bytes[1]);
}

}  // namespace

Area Area::slice(std::uint64_t start, std::uint64_t length) const {
  if (!within(start, length, size)) {
    throw make_error(Errc::invalid_argument, "{} bytes at offset {} leave an area of {} bytes", length, start,
                     size);
  }
  return {key, offset + start, length};
}

Area Area::decode(Bytes bytes) {
  Reader reader = open_value(bytes, bytes.size() == area_size, "Area");
  const Area area{reader.get<std::uint64_t>(), reader.get<std::uint64_t>(), reader.get<std::uint64_t>()};
  if (!within(area.offset, area.size, ~std::uint64_t{0})) {
    throw Error(Errc::invalid_argument, "these bytes are not an encoded Area: the range wraps around");
  }
  return area;
}

std::vector<std::byte> Area::encode() const {
  std::vector<std::byte> bytes(area_size);
  Writer(bytes.data()).put<1>(value_version).put<8>(key).put<8>(offset).put<8>(size);
  return bytes;
}

Ticket Ticket::decode(Bytes bytes) {
  const bool fits = bytes.size() >= ticket_prefix + 2 &&
                    bytes.size() - ticket_prefix - 2 == Reader(&bytes[ticket_prefix]).get<std::uint16_t>();
  Ticket ticket;
  ticket.queue = open_value(bytes, fits, "Ticket").get<std::uint64_t>();
  std::ranges::copy(bytes.subspan(9, ticket.token.size()), ticket.token.begin());
  ticket.worker = as_text(bytes.subspan(ticket_prefix + 2));
  return ticket;
}

std::vector<std::byte> Ticket::encode() const {
  if (worker.size() > UINT16_MAX) throw Error(Errc::invalid_argument, "the ticket's address is too long");
  std::vector<std::byte> bytes(ticket_prefix + 2 + worker.size());
  Writer(bytes.data()).put<1>(value_version).put<8>(queue).put(token).put<2>(worker.size()).put(as_bytes(worker));
  return bytes;
}

CallHeader CallHeader::decode(const std::byte* from) noexcept {
  Reader reader(from);
  return {reader.get<std::uint32_t>(), reader.get<std::uint32_t>(), reader.get<std::uint64_t>(),
          reader.get<std::uint32_t>(), reader.get<std::uint16_t>(), reader.get<std::uint8_t>(),
          reader.get<std::uint8_t>()};
}

void CallHeader::encode(std::byte* to) const noexcept {
  Writer(to).put<4>(size).put<4>(tag).put<8>(subject).put<4>(room).put<2>(operation).put<1>(plugin).put<1>(flags);
}

AnswerHeader AnswerHeader::decode(const std::byte* from) noexcept {
  Reader reader(from);
  return {reader.get<std::uint32_t>(), reader.get<std::uint32_t>(), reader.get<std::uint64_t>(),
          reader.get<Status>()};
}

void AnswerHeader::encode(std::byte* to) const noexcept {
  Writer(to).put<4>(size).put<4>(tag).put<8>(subject).put<2>(static_cast<std::uint16_t>(status));
}

void encode_log(const Log& log, Writer& writer) noexcept {
  writer.put<8>(log.pointer.key).put<8>(log.pointer.offset);
  writer.put<8>(log.data.key).put<8>(log.data.offset).put<8>(log.data.size);
}

Log decode_log(Bytes body) noexcept {
  Reader reader(body.data());
  return {{reader.get<std::uint64_t>(), reader.get<std::uint64_t>(), 8},
          {reader.get<std::uint64_t>(), reader.get<std::uint64_t>(), reader.get<std::uint64_t>()}};
}

yonder_status decode_list(Bytes body, std::uint32_t kind, std::vector<yonder_step>& steps, std::size_t& total) {
  if (body.size() < list_size(0)) return YONDER_BAD_LENGTH;
  Reader reader(body.data());
  const auto count = reader.get<std::uint32_t>();
  if (count == 0 || count > max_pieces || list_size(count) > body.size()) return YONDER_BAD_COUNT;
  const Bytes payload = body.subspan(list_size(count));
  const std::size_t most = kind == YONDER_WRITE ? std::min(payload.size(), max_payload) : max_payload;
  steps.resize(count);
  total = 0;
  for (yonder_step& step : steps) {
    step = {kind, reader.get<std::uint64_t>(), reader.get<std::uint64_t>(), reader.get<std::uint32_t>(), {}, {}, 0,
            0};
    if (step.size > most - total) return YONDER_BAD_LENGTH;
    if (kind == YONDER_WRITE) step.source = payload.data() + total;
    total += step.size;
  }
  return payload.size() == (kind == YONDER_WRITE ? total : 0) ? YONDER_OK : YONDER_BAD_LENGTH;
}

Directory Directory::decode(Bytes bytes) {
  const auto malformed = [] { return Error(Errc::protocol, "the worker's list of plugins is malformed"); };
  const auto take_text = [&] {
    if (bytes.empty() || std::to_integer<std::size_t>(bytes[0]) >= bytes.size()) throw malformed();
    const Bytes text = bytes.subspan(1, std::to_integer<std::size_t>(bytes[0]));
    bytes = bytes.subspan(1 + text.size());
    return std::string(as_text(text));
  };
  Directory directory;
  do {
    if (directory.entries.size() == max_plugins) throw malformed();
    std::string name = take_text();
    directory.entries.push_back({std::move(name), take_text()});
  } while (!bytes.empty());
  return directory;
}

std::vector<std::byte> Directory::encode() const {
  std::vector<std::byte> bytes;
  for (const Entry& entry : entries) {
    for (const Bytes text : {as_bytes(entry.name), as_bytes(entry.address)}) {
      const std::size_t size = std::min<std::size_t>(text.size(), 255);
      bytes.resize(bytes.size() + 1 + size);
      Writer(&bytes[bytes.size() - 1 - size]).put<1>(size).put(text.first(size));
    }
  }
  return bytes;
}

}  // namespace yonder::offload
