#pragma once

#include <optional>

#include "base/bytes.hpp"
#include "yonder/rdma/endpoint.hpp"

namespace yonder::soft::udp {

/// What precedes a datagram's payload in its UDP packet.
struct Header {
  static constexpr std::uint16_t magic = 0x7964;  // "yd"
  static constexpr std::uint8_t version = 1;
  static constexpr std::size_t shortest = 20;
  static constexpr std::size_t longest = shortest + sizeof(rdma::Gid);
  static constexpr unsigned flag_immediate = 1;
  static constexpr unsigned flag_solicited = 2;

  std::uint32_t to = 0;
  std::uint32_t from = 0;
  std::uint32_t queue_key = 0;
  std::optional<std::uint32_t> immediate{};
  bool solicited = false;
  rdma::Gid group{};  ///< Only to the multicast number, since several groups may share an IP address.

  [[nodiscard]] std::size_t size() const noexcept { return to == rdma::multicast_number ? longest : shortest; }

  void encode(std::byte* start) const noexcept {
    Writer writer(start);
    writer.put<2>(magic).put<1>(version).put<1>((immediate ? flag_immediate : 0) |
                                                (solicited ? flag_solicited : 0));
    writer.put<4>(to).put<4>(from).put<4>(queue_key).put<4>(immediate.value_or(0));
    if (size() == longest) writer.put(std::as_bytes(std::span(group.bytes)));
  }

  static std::optional<Header> decode(Bytes packet) noexcept {
    Reader reader(packet.data());
    if (packet.size() < shortest || reader.get<std::uint16_t>() != magic || reader.get<std::uint8_t>() != version) {
      return {};
    }
    const auto flags = reader.get<std::uint8_t>();
    Header header{reader.get<std::uint32_t>(), reader.get<std::uint32_t>(), reader.get<std::uint32_t>()};
    if ((flags & flag_immediate) != 0) header.immediate = reader.get<std::uint32_t>();
    header.solicited = (flags & flag_solicited) != 0;
    if ((header.to | header.from) > rdma::max_number || packet.size() < header.size()) return {};
    if (header.size() == longest) std::memcpy(header.group.bytes.data(), &packet[shortest], sizeof(rdma::Gid));
    return header;
  }

  bool operator==(const Header&) const = default;
};

}  // namespace yonder::soft::udp
