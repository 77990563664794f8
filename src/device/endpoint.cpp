#include "yonder/rdma/endpoint.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace yonder::rdma {
namespace {

constexpr std::array<std::uint8_t, 12> mapped_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

/// For digits that have been checked.
std::uint32_t hexadecimal(std::string_view digits) noexcept {
  std::uint32_t value = 0;
  std::from_chars(digits.begin(), digits.end(), value, 16);
  return value;
}

Error not_an_endpoint(std::string_view text, std::string_view why) {
  constexpr std::size_t most_shown = 80;
  return make_error(Errc::invalid_argument, "'{}{}' is not an endpoint (LID:NUMBER:PSN:GID): {}",
                    printable(text.substr(0, most_shown)), text.size() > most_shown ? "..." : "", why);
}

}  // namespace

Gid Gid::of(const SocketAddress& address) noexcept {
  if (address.ipv6) return {address.ip};
  Gid gid;
  std::copy_n(address.ip.begin(), 4, std::ranges::copy(mapped_prefix, gid.bytes.begin()).out);
  return gid;
}

SocketAddress Gid::address() const noexcept {
  if (!std::equal(mapped_prefix.begin(), mapped_prefix.end(), bytes.begin())) return {.ip = bytes, .ipv6 = true};
  return {.ip = {bytes[12], bytes[13], bytes[14], bytes[15]}};
}

bool Gid::is_multicast() const noexcept {
  const SocketAddress ip = address();
  return ip.ipv6 ? ip.ip[0] == 0xff : ip.ip[0] >> 4 == 0xe;
}

std::string Endpoint::to_string() const {
  std::string text = fmt::format("{:04x}:{:06x}:{:06x}:", lid, number, psn);
  for (const std::uint8_t byte : gid.bytes) text += fmt::format("{:02x}", byte);
  return text;
}

Endpoint Endpoint::parse(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  text = trim(text);
  if (const auto fields = std::ranges::count(text, ':') + 1; fields != 4) {
    throw not_an_endpoint(text, text.empty() ? "it is empty" : fmt::format("it needs 4 fields, not {}", fields));
  }
  std::string_view rest = text;
  const auto field = [&](std::string_view name, std::size_t size) {
    const std::string_view digits = take_until(rest, ':');
    if (digits.size() != size || digits.find_first_not_of("0123456789abcdefABCDEF") != std::string_view::npos) {
      throw not_an_endpoint(text, fmt::format("its {} must be {} hexadecimal digits", name, size));
    }
    return digits;
  };
  Endpoint endpoint;
  endpoint.lid = static_cast<std::uint16_t>(hexadecimal(field("LID", 4)));
  endpoint.number = hexadecimal(field("queue pair number", 6));
  endpoint.psn = hexadecimal(field("PSN", 6));
  const std::string_view gid = field("GID", 32);
  for (std::size_t i = 0; i < endpoint.gid.bytes.size(); ++i) {
    endpoint.gid.bytes[i] = static_cast<std::uint8_t>(hexadecimal(gid.substr(2 * i, 2)));
  }
  return endpoint;
}

std::string_view to_string(QueuePairType type) noexcept {
  switch (type) {
    case QueuePairType::reliable: return "reliable";
    case QueuePairType::unreliable: return "unreliable";
    case QueuePairType::datagram: return "datagram";
  }
  return "unknown";
}

std::string_view to_string(QueuePairState state) noexcept {
  switch (state) {
    case QueuePairState::reset: return "reset";
    case QueuePairState::init: return "init";
    case QueuePairState::ready_to_receive: return "ready to receive";
    case QueuePairState::ready_to_send: return "ready to send";
    case QueuePairState::error: return "error";
  }
  return "unknown";
}

}  // namespace yonder::rdma
