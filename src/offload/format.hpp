// The wire format between a worker and its clients: bytes in, records out. docs/offload.md describes it.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "yonder/offload/status.hpp"
#include "yonder/offload/values.hpp"

namespace yonder::offload {

using Token = std::array<std::byte, 16>;

/// The private data of a connect, and of the accept.
inline constexpr std::string_view greeting{"YOFL\1", 5};

/// A scatter has the largest body: its payload and its list.
inline constexpr std::size_t max_body = max_payload + (std::size_t{96} << 10);
inline constexpr std::size_t max_message = max_body + 64;
/// A failure's explanation is cut to this, and needs no room.
inline constexpr std::size_t max_explanation = 200;

/// The `plugin` of calls that the worker answers itself.
inline constexpr std::uint8_t control_plugin = 255;
inline constexpr std::uint8_t builtin_plugin = 0;
inline constexpr std::size_t max_plugins = 64;
/// Holds the list of that many plugins.
inline constexpr std::uint32_t directory_room = 32 << 10;

enum class Control : std::uint16_t {
  init = 1,
  create_queue,
  destroy_queue,
  register_region,
  deregister_region,
  join,
  leave
};
enum class Builtin : std::uint16_t { append = 1, scatter, gather, flush };

struct CallHeader {
  static constexpr std::size_t encoded_size = 24;
  static constexpr std::uint8_t fence = 1;

  std::uint32_t size = 0;  ///< Of the body.
  std::uint32_t tag = 0;
  std::uint64_t subject = 0;  ///< A request's queue, or a command's cookie.
  std::uint32_t room = 0;
  std::uint16_t operation = 0;
  std::uint8_t plugin = 0;
  std::uint8_t flags = 0;

  static CallHeader decode(const std::byte* from) noexcept;
  void encode(std::byte* to) const noexcept;
};

struct AnswerHeader {
  static constexpr std::size_t encoded_size = 18;

  std::uint32_t size = 0;
  std::uint32_t tag = 0;
  std::uint64_t subject = 0;
  Status status = Status::ok;

  static AnswerHeader decode(const std::byte* from) noexcept;
  void encode(std::byte* to) const noexcept;
};

template <class Header>
struct Record {
  Header header;
  Bytes body;

  [[nodiscard]] std::size_t size() const noexcept { return Header::encoded_size + body.size(); }

  /// The one at the start of `bytes`, unless they end inside it.
  static std::optional<Record> first_of(Bytes bytes) noexcept {
    if (bytes.size() < Header::encoded_size) return {};
    const Header header = Header::decode(bytes.data());
    if (header.size > bytes.size() - Header::encoded_size) return {};
    return Record{header, bytes.subspan(Header::encoded_size, header.size)};
  }
};

/// What stands before an append's record.
inline constexpr std::size_t append_prefix = 40;
void encode_log(const Log& log, Writer& writer) noexcept;
/// `body` has at least `append_prefix` bytes.
Log decode_log(Bytes body) noexcept;

/// A scatter or gather is a count, that many areas, and then a scatter's bytes.
constexpr std::size_t list_size(std::size_t count) noexcept { return 4 + 20 * count; }
inline void encode_list_entry(const Area& area, Writer& writer) noexcept {
  writer.put<8>(area.key).put<8>(area.offset).put<4>(area.size);
}
/// Replaces `steps` with the list's, which are of `kind`, and gives the sum of their sizes in `total`. A write's
/// source points into `body`.
yonder_status decode_list(Bytes body, std::uint32_t kind, std::vector<yonder_step>& steps, std::size_t& total);

/// A worker's plugins, in the order of their numbers.
struct Directory {
  struct Entry {
    std::string name;
    std::string address;
    bool operator==(const Entry&) const = default;
  };
  std::vector<Entry> entries;

  /// Throws `protocol`.
  static Directory decode(Bytes bytes);
  [[nodiscard]] std::vector<std::byte> encode() const;

  bool operator==(const Directory&) const = default;
};

}  // namespace yonder::offload
