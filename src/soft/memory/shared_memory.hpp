#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "base/descriptor.hpp"

namespace yonder::soft {

std::size_t page_size() noexcept;
/// The kernel can use huge pages only where offset and address are both multiples of this.
inline constexpr std::size_t huge_page_size = 2 << 20;

/// A memfd that cannot shrink, so no mapping of it can fault whatever another process does.
Descriptor create_shared_file(const char* name, std::uint64_t size);
void grow_shared_file(const Descriptor& file, std::uint64_t size);
/// After this, only mappings that exist can write to the file.
void seal_against_writers(const Descriptor& file) noexcept;
/// Throws `protocol` unless a peer's file is such a memfd and has the range.
void check_shared_file(const Descriptor& file, std::uint64_t offset, std::uint64_t size);

/// Owns a shared mapping, which a forked child does not get.
class Mapping {
 public:
  Mapping() noexcept = default;
  Mapping(const Descriptor& file, std::uint64_t offset, std::size_t size, bool writable = true);
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
  /// T is a layout for which all zeros, or any other bytes, are a valid value.
  template <class T>
  [[nodiscard]] T& as() const noexcept {
    return *reinterpret_cast<T*>(bytes_.data());
  }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace yonder::soft
