// The one message that each side of a shm connection sends, with its shared memory attached.
#pragma once

#include <optional>
#include <vector>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "yonder/address.hpp"

namespace yonder::soft::shm {

struct Hello {
  /// `decline` is the transport's own no, after which another transport may be tried; its data is a reason.
  enum class Type : std::uint8_t { request, accept, reject, decline };

  Type type{};
  bool has_barrier = false;
  std::uint64_t queue_pair = 0;
  SocketAddress destination{};
  std::vector<std::byte> data{};

  [[nodiscard]] std::vector<std::byte> encode() const;
  /// Throws `protocol`.
  static Hello decode(Bytes bytes);

  bool operator==(const Hello&) const = default;
};

/// `files` are the key table, the arena and, in a request, the lanes.
void send_hello(const Descriptor& socket, const Hello& hello, std::span<const int> files = {});
/// Nothing if it has not come yet.
std::optional<Hello> receive_hello(const Descriptor& socket, std::vector<Descriptor>& files);

}  // namespace yonder::soft::shm
