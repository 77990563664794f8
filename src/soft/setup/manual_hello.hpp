#pragma once

#include <array>
#include <optional>

#include "base/bytes.hpp"
#include "yonder/rdma/endpoint.hpp"

namespace yonder::soft {

/// The private data with which two queue pairs that are connected by hand request and accept, on either wire.
struct ManualHello {
  static constexpr std::size_t size = 22;
  static constexpr std::uint16_t magic = 0x7968;  // "yh"
  static constexpr std::uint8_t version = 1;

  rdma::QueuePairType type{};
  std::uint32_t from = 0;
  std::uint32_t to = 0;
  /// The other side compares, since it may choose its PSN only after this exchange.
  std::uint32_t expected_psn = 0;
  Access access{};
  std::uint64_t tie_breaker = 0;  ///< If both sides connect at once, the request with the higher one is accepted.

  [[nodiscard]] std::array<std::byte, size> encode() const noexcept {
    std::array<std::byte, size> bytes{};
    Writer writer(bytes.data());
    writer.put<2>(magic).put<1>(version).put<1>(static_cast<std::uint8_t>(type)).put<3>(from).put<3>(to);
    writer.put<3>(expected_psn).put<1>(static_cast<std::uint8_t>(access)).put<8>(tie_breaker);
    return bytes;
  }

  /// A later version keeps these fields, and may add more.
  static std::optional<ManualHello> decode(Bytes bytes) noexcept {
    Reader reader(bytes.data());
    if (bytes.size() < size || reader.get<std::uint16_t>() != magic || reader.get<std::uint8_t>() < version)
      return {};
    return ManualHello{
        reader.get<rdma::QueuePairType>(), reader.get<std::uint32_t, 3>(), reader.get<std::uint32_t, 3>(),
        reader.get<std::uint32_t, 3>(),    reader.get<Access>(),           reader.get<std::uint64_t>()};
  }

  bool operator==(const ManualHello&) const = default;
};

}  // namespace yonder::soft
