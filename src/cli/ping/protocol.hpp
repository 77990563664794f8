// The protocol of rdma-core's rping. In each round:
//   1. The client sends an advertisement of a text. The server reads the text, and sends a go-ahead.
//   2. The client advertises a second buffer. The server writes the text there, with its NUL, and sends a go-ahead.
// Every message has 16 bytes, and those of a go-ahead mean nothing.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <string_view>

#include "base/bytes.hpp"
#include "yonder/options.hpp"
#include "yonder/remote.hpp"

namespace yonder::cli::ping {

inline constexpr std::size_t message_size = 16;

inline ConnectionOptions connection_options() {
  return {.mode = Mode::plain, .send_depth = 16, .receive_depth = 4, .receive_size = 64};
}

inline void check_message(std::span<const std::byte> message) {
  if (message.size() == message_size) return;
  throw std::runtime_error(
      fmt::format("the peer sent {} bytes where rping's protocol has {}", message.size(), message_size));
}

inline std::vector<std::byte> encode_advertisement(const Remote& range) {
  std::vector<std::byte> message;
  append_big_endian(message, range.address(), 8);
  append_big_endian(message, range.key(), 4);
  append_big_endian(message, range.size(), 4);
  return message;
}

inline Remote decode_advertisement(std::span<const std::byte> message) {
  check_message(message);
  const std::uint64_t address = take_big_endian(message, 8);
  const auto key = static_cast<std::uint32_t>(take_big_endian(message, 4));
  return {address, take_big_endian(message, 4), key};
}

/// What stands before the first NUL.
inline std::string_view text_of(std::span<const std::byte> bytes) {
  const std::string_view all(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return all.substr(0, all.find('\0'));
}

}  // namespace yonder::cli::ping
