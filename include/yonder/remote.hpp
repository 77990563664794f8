#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "yonder/detail/export.hpp"

namespace yonder {

namespace detail {
struct Internals;
}

/// Names a range of a peer's memory. It is a plain value: the peer checks it on every use.
class YONDER_API Remote {
 public:
  Remote() noexcept = default;
  /// For a range that a peer described in a format of its own.
  Remote(std::uint64_t address, std::uint64_t size, std::uint32_t key) noexcept
      : address_(address), size_(size), keys_{key} {}

  /// Throws `invalid_argument` unless `bytes` is exactly one encoding.
  static Remote decode(std::span<const std::byte> bytes);
  [[nodiscard]] std::vector<std::byte> encode() const;

  [[nodiscard]] std::uint64_t address() const noexcept { return address_; }
  [[nodiscard]] std::uint64_t size() const noexcept { return size_; }
  /// A grant's key. A share has one for each device, and this is the soft device's.
  [[nodiscard]] std::uint32_t key() const noexcept { return keys_[0]; }

  /// Throws `invalid_argument` if the range leaves this one.
  [[nodiscard]] Remote slice(std::uint64_t offset, std::uint64_t size) const {
    if (offset > size_ || size > size_ - offset) refuse_slice(offset, size);
    Remote part = *this;
    part.address_ += offset;
    part.size_ = size;
    return part;
  }

  bool operator==(const Remote&) const = default;

 private:
  friend detail::Internals;
  [[noreturn]] void refuse_slice(std::uint64_t offset, std::uint64_t size) const;

  std::uint64_t address_ = 0;
  std::uint64_t size_ = 0;
  std::array<std::uint32_t, 17> keys_{};
  std::uint32_t key_count_ = 1;
};

}  // namespace yonder
