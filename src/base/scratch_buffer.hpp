#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <memory>

#include "base/bytes.hpp"

namespace yonder {

/// Uninitialised heap memory whose pages go back to the kernel with it. The allocator alone keeps a freed block
/// resident while anything above it lives, and so would keep the buffers of every connection that has closed.
class ScratchBuffer {
 public:
  explicit ScratchBuffer(std::size_t size)
      : bytes_(std::make_unique_for_overwrite<std::byte[]>(size)), size_(size) {}
  ScratchBuffer(const ScratchBuffer&) = delete;
  ScratchBuffer& operator=(const ScratchBuffer&) = delete;
  ~ScratchBuffer() {
    const auto page = static_cast<std::size_t>(getpagesize());
    const std::size_t skipped = round_up(address_of(get()), page) - address_of(get());
    if (size_ >= skipped + page) madvise(get() + skipped, (size_ - skipped) / page * page, MADV_DONTNEED);
  }

  [[nodiscard]] std::byte* get() const noexcept { return bytes_.get(); }
  std::byte& operator[](std::size_t index) const noexcept { return bytes_[index]; }

 private:
  std::unique_ptr<std::byte[]> bytes_;
  std::size_t size_;
};

}  // namespace yonder
