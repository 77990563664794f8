#pragma once

#include <string>

#include "yonder/group.hpp"

namespace yonder::group {

/// The largest message that its connections send without a stream or a rendezvous.
inline constexpr std::size_t largest_eager_message = 16 << 10;

/// A group's options, with what they point to and what the environment adds.
struct Settings {
  /// Throws `invalid_argument`.
  explicit Settings(const GroupOptions& given);

  /// These point into this object.
  [[nodiscard]] ConnectionOptions connection() const noexcept;
  [[nodiscard]] ListenOptions listening() const noexcept;

  std::chrono::milliseconds timeout;
  std::optional<Transport> transport;
  std::string interface;

 private:
  ConnectionOptions connection_;
  std::string source_;
  std::string device_;
  std::string key_file_;
};

/// Throws `invalid_argument` unless it is positive. One too long for the clock is shortened.
std::chrono::milliseconds checked_timeout(std::chrono::milliseconds timeout);

}  // namespace yonder::group
