#include "ninep/codec.hpp"

#include "base/errors.hpp"

namespace yonder::ninep {
namespace {

template <class... Known>
Request decode_one_of(Type type, Bytes message, std::type_identity<std::variant<Unsupported, Known...>> /*all*/) {
  Request request;
  static_cast<void>(((type == Known::type && (request.emplace<Known>(decode<Known>(message)), true)) || ...));
  return request;
}

}  // namespace

void malformed(std::string_view why) {
  throw make_error(Errc::protocol, "the peer sent a malformed 9P message: {}", why).with(Scope::connection);
}

Bytes Decoder::take(std::size_t size) {
  if (size > rest_.size()) malformed("it ends in the middle of a field");
  const Bytes taken = rest_.first(size);
  rest_ = rest_.subspan(size);
  return taken;
}

std::uint64_t Decoder::number(std::size_t size) {
  const Bytes bytes = take(size);
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < size; ++i) value |= std::to_integer<std::uint64_t>(bytes[i]) << (8 * i);
  return value;
}

void Encoder::number(std::uint64_t value, std::size_t size) noexcept {
  if (start_ != nullptr) {
    for (std::size_t i = 0; i < size; ++i) start_[size_ + i] = static_cast<std::byte>(value >> (8 * i));
  }
  size_ += size;
}

void Encoder::counted(Bytes bytes, std::size_t count_size) noexcept {
  number(bytes.size(), count_size);
  if (start_ != nullptr && bytes.data() != start_ + size_) copy_bytes(start_ + size_, bytes.data(), bytes.size());
  size_ += bytes.size();
}

Header Header::of(Bytes message) {
  const auto header = Decoder(message).get<Header>();
  if (header.size != message.size()) {
    malformed(fmt::format("its size field says {}, but it has {} bytes", header.size, message.size()));
  }
  return header;
}

void set_tag(std::byte* message, Tag tag) noexcept { Encoder(message + header_size - sizeof(tag)).put(tag); }

Request decode_request(Bytes message) {
  const Header header = Header::of(message);
  if (!header.is_request()) malformed("it is a reply, not a request");
  return decode_one_of(header.type, message, std::type_identity<Request>());
}

bool is_plain_name(Name name) noexcept {
  return !name.empty() && name != "." && name != ".." && name.find_first_of(Name("/\0", 2)) == Name::npos;
}

}  // namespace yonder::ninep
