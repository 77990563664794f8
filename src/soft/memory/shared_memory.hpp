#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "base/descriptor.hpp"
#include "device/adopted_file.hpp"
#include "yonder/error.hpp"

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

/// Whole pages of a file that an application has adopted.
struct FileRange {
  Descriptor file;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  bool writable = false;
};

/// The pages around the range, with a descriptor of their own. Throws `invalid_argument` if the file will not do.
FileRange open_adopted_file(const device::AdoptedFile& adopted);
/// Throws `protocol` unless a peer's file is in memory and has the range. Another user's must also be unable to
/// make a mapping fault.
void check_adopted_file(const FileRange& range, bool from_own_user);

/// Owns a mapping, which a forked child does not get.
class Mapping {
 public:
  Mapping() noexcept = default;
  Mapping(const Descriptor& file, std::uint64_t offset, std::size_t size, bool writable = true);
  /// The kernel aligns it, as it must on hugetlbfs.
  explicit Mapping(const FileRange& range);
  /// Private memory, for a process that may have no shared memory.
  explicit Mapping(std::size_t size);
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})), writable_(other.writable_) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(bytes_, other.bytes_);
    std::swap(writable_, other.writable_);
    return *this;
  }
  ~Mapping();

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
  [[nodiscard]] bool writable() const noexcept { return writable_; }
  /// T is a layout for which all zeros, or any other bytes, are a valid value.
  template <class T>
  [[nodiscard]] T& as() const noexcept {
    return *reinterpret_cast<T*>(bytes_.data());
  }

 private:
  /// `place` is null, or reserved address space.
  void map(void* place, int flags, int file, std::uint64_t offset, std::size_t size);

  std::span<std::byte> bytes_;
  bool writable_ = true;
};

}  // namespace yonder::soft
