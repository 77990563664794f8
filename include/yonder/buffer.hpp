#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "yonder/detail/export.hpp"

namespace yonder {

namespace detail {
struct Block;
struct Internals;
}  // namespace detail

/// A counted slice of registered memory, from a domain's pool or adopted. It works on any connection of that
/// domain, and may be copied and released on any thread.
///
/// Pool memory lives until its last buffer, grant and operation are gone. An adoption ends with its last buffer or
/// grant: that destructor stops all access before it returns, and operations still using the memory fail.
class YONDER_API Buffer {
 public:
  Buffer() noexcept = default;
  Buffer(const Buffer& other) noexcept;
  Buffer(Buffer&& other) noexcept
      : block_(std::exchange(other.block_, nullptr)),
        data_(std::exchange(other.data_, nullptr)),
        size_(std::exchange(other.size_, 0)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(block_, other.block_);
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Buffer() {
    if (block_ != nullptr) release();
  }

  [[nodiscard]] std::byte* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return {data_, size_}; }

  /// Throws `invalid_argument` if the range leaves the buffer.
  [[nodiscard]] Buffer slice(std::size_t offset, std::size_t size) const;

  /// For a `LocalRange` inside this buffer; 0 if it is empty. The key ends with the allocation or adoption, and
  /// 2^32 others are given before it comes again.
  [[nodiscard]] std::uint32_t local_key() const;

 private:
  friend detail::Internals;
  void release() noexcept;

  detail::Block* block_ = nullptr;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

/// Part of a buffer, as plain numbers. It keeps nothing alive.
struct LocalRange {
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  std::uint32_t key = 0;
};

struct AdoptOptions {
  /// The memory is only a source, and can be granted only for reading. Adopting const bytes implies it.
  bool read_only = false;
  /// `adopt_file`: take a file that has no F_SEAL_SHRINK, as none in /dev/shm has. If it is then truncated, the
  /// next access past its end raises SIGBUS, in this process or in a shm peer.
  bool allow_unsealed = false;
};

}  // namespace yonder
