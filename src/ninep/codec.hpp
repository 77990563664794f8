// Bytes to messages and back. Numbers are little-endian; a name and a list have a 16-bit count in front, and data a
// 32-bit one.
#pragma once

#include <type_traits>

#include "ninep/requests.hpp"

namespace yonder::ninep {

/// Size (4), type (1) and tag (2).
inline constexpr std::size_t header_size = 7;
/// Where the data starts in an Rread or an Rreaddir, and in a Twrite.
inline constexpr std::size_t read_overhead = header_size + 4;
inline constexpr std::size_t write_overhead = header_size + 16;
/// What a client leaves of the message size when it asks for data. Some servers insist on it.
inline constexpr std::uint32_t io_overhead = 24;

/// Throws `protocol`.
[[noreturn]] void malformed(std::string_view why);

/// Reads fields, and throws `protocol` if they leave the bytes.
class Decoder {
 public:
  explicit Decoder(Bytes bytes) noexcept : rest_(bytes) {}

  [[nodiscard]] bool done() const noexcept { return rest_.empty(); }

  template <class T>
  T get() {
    T value{};
    read(value);
    return value;
  }

 private:
  Bytes take(std::size_t size);
  std::uint64_t number(std::size_t size);

  void read(Name& name) { name = as_text(take(number(2))); }
  void read(Bytes& data) { data = take(number(4)); }

  template <class T>
  void read(std::vector<T>& list) {
    const std::uint64_t count = number(2);
    if (count > most_walked) malformed("a walk has more than 16 steps");
    list.resize(count);
    for (T& item : list) read(item);
  }

  template <class T>
  void read(T& value) {
    if constexpr (std::is_class_v<T>) {
      std::apply([&](auto&... field) { (read(field), ...); }, value.fields());
    } else {
      value = static_cast<T>(number(sizeof(T)));
    }
  }

  Bytes rest_;
};

/// Writes fields where there is room for them, or with no place, only counts their bytes.
class Encoder {
 public:
  explicit Encoder(std::byte* start = nullptr) noexcept : start_(start) {}

  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  void put(Name name) noexcept { counted(as_bytes(name), 2); }
  /// Data that is in its place already is not copied.
  void put(Bytes data) noexcept { counted(data, 4); }

  template <class T>
  void put(std::vector<T>& list) noexcept {
    number(list.size(), 2);
    for (T& item : list) put(item);
  }

  template <class T>
  void put(T value) noexcept {
    if constexpr (std::is_class_v<T>) {
      std::apply([&](auto&... field) { (put(field), ...); }, value.fields());
    } else {
      number(static_cast<std::uint64_t>(value), sizeof(T));
    }
  }

 private:
  void number(std::uint64_t value, std::size_t size) noexcept;
  void counted(Bytes bytes, std::size_t count_size) noexcept;

  std::byte* start_;
  std::size_t size_ = 0;
};

struct Header {
  std::uint32_t size = 0;
  Type type{};
  Tag tag = 0;
  auto fields() { return std::tie(size, type, tag); }

  /// Throws `protocol` unless the size is that of `message`.
  static Header of(Bytes message);
  [[nodiscard]] bool is_request() const noexcept { return static_cast<unsigned>(type) % 2 == 0; }
};

void set_tag(std::byte* message, Tag tag) noexcept;

template <class Body>
std::size_t encoded_size(const Body& body) {
  Encoder counter;
  counter.put(body);
  return header_size + counter.size();
}

/// Writes a whole message with the tag 0, and gives its size.
template <class Body>
std::size_t encode(Type type, const Body& body, std::byte* to) {
  Encoder fields(to + header_size);
  fields.put(body);
  const std::size_t size = header_size + fields.size();
  Encoder(to).put(Header{static_cast<std::uint32_t>(size), type});
  return size;
}

/// The body of a whole message whose header has been checked. Throws `protocol`.
template <class Body>
Body decode(Bytes message) {
  Decoder decoder(message.subspan(header_size));
  Body body = decoder.get<Body>();
  if (!decoder.done()) malformed("bytes follow its last field");
  return body;
}

/// Throws `protocol`.
Request decode_request(Bytes message);

/// Whether a directory can hold an entry of this name, besides `.` and `..`.
bool is_plain_name(Name name) noexcept;

}  // namespace yonder::ninep
