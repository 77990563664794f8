// The packets of a shm connection's socket: each side's hello, with its shared memory attached, and those that pass
// adopted files.
#pragma once

#include <sys/types.h>

#include <array>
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

/// Asks for an adopted file, or answers. A reply has the file attached, unless it is gone or cannot be sent.
struct FileMessage {
  enum class Type : std::uint8_t { request = '?', reply = '=' };
  static constexpr std::size_t size = 22;

  Type type{};
  std::uint32_t segment_key = 0;
  /// In a reply: how the owner has mapped it.
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  bool writable = false;

  [[nodiscard]] std::array<std::byte, size> encode() const noexcept;
  static std::optional<FileMessage> decode(Bytes bytes) noexcept;

  bool operator==(const FileMessage&) const = default;
};

/// One packet of the socket, with up to three files. Neither call waits, and both set errno if they fail.
bool send_packet(const Descriptor& socket, Bytes bytes, std::span<const int> files = {}) noexcept;
struct Packet {
  ssize_t size;     ///< As recv(2) gives it.
  bool files_lost;  ///< The process is out of descriptors.
};
Packet receive_packet(const Descriptor& socket, std::span<std::byte> room, std::vector<Descriptor>& files);

/// `files` are the key table, the arena and, in a request, the lanes.
void send_hello(const Descriptor& socket, const Hello& hello, std::span<const int> files = {});
/// Nothing if it has not come yet.
std::optional<Hello> receive_hello(const Descriptor& socket, std::vector<Descriptor>& files);

}  // namespace yonder::soft::shm
