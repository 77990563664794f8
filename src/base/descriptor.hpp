#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "base/clock.hpp"

namespace yonder {

/// Owns a file descriptor, which a forked child does not get.
class Descriptor {
 public:
  Descriptor() noexcept = default;
  /// Takes the result of a system call. If that is negative, it throws errno's error, with `action` in the message.
  Descriptor(int result, std::string_view action);
  /// The same, for one that a forked child keeps.
  static Descriptor inheritable(int result, std::string_view action);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int get() const noexcept { return number_; }
  explicit operator bool() const noexcept { return number_ >= 0; }

 private:
  int number_ = -1;
};

/// A descriptor that is readable from `raise` until `clear`.
class Signal {
 public:
  Signal();
  [[nodiscard]] int get() const noexcept { return descriptor_.get(); }
  /// Safe in a signal handler.
  void raise() const noexcept;
  void clear() const noexcept;

 private:
  Descriptor descriptor_;
};

/// A descriptor that is readable from a set time until it is set again.
class Alarm {
 public:
  Alarm();
  [[nodiscard]] int get() const noexcept { return descriptor_.get(); }
  void set(std::optional<Clock::time_point> when) const noexcept;

 private:
  Descriptor descriptor_;
};

class Epoll {
 public:
  Epoll();
  [[nodiscard]] int get() const noexcept { return descriptor_.get(); }
  void add(int descriptor, std::uint32_t events, void* data = nullptr) const;
  /// Sets errno if it fails.
  [[nodiscard]] bool try_add(int descriptor, std::uint32_t events, void* data) const noexcept;
  void modify(int descriptor, std::uint32_t events, void* data) const noexcept;
  void remove(int descriptor) const noexcept;

 private:
  Descriptor descriptor_;
};

}  // namespace yonder
