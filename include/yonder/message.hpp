#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "yonder/buffer.hpp"

namespace yonder {

class Domain;

/// A received message. It owns its bytes, so holding it never stalls the peer, and it may move to any thread.
class YONDER_API Message {
 public:
  /// The view ends when the message is moved or destroyed.
  [[nodiscard]] std::span<const std::byte> bytes() const noexcept {
    if (!large_.empty()) return large_.bytes();
    return {small_.data(), small_size_};
  }
  [[nodiscard]] std::string_view text() const noexcept {
    return {reinterpret_cast<const char*>(bytes().data()), size()};
  }
  [[nodiscard]] std::size_t size() const noexcept { return bytes().size(); }
  /// Whether it is the notice of a write, whose data is then in place.
  [[nodiscard]] bool is_notice() const noexcept { return notice_; }

  operator std::span<const std::byte>() const noexcept { return bytes(); }

  /// Gives up the bytes as a buffer of `domain`, to be kept or sent on, and leaves the message empty. They are
  /// copied only if they are at most 96, came through another domain, or are shared with a copy of the message. If
  /// that throws, the message is unchanged.
  [[nodiscard]] Buffer take_buffer(const Domain& domain);

 private:
  friend detail::Internals;

  Buffer large_;
  std::array<std::byte, 96> small_{};
  std::uint8_t small_size_ = 0;
  bool notice_ = false;
};

}  // namespace yonder
