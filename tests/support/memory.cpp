#include "support/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "support/environment.hpp"
#include "support/system.hpp"

namespace yonder::test {
namespace {

constexpr std::size_t period = 16'381;
using Cycle = std::array<std::uint8_t, period>;

// Made before any fork. Whole runs of it are copied and compared, which is fast with no optimiser too.
const Cycle pattern = []() noexcept {
  Cycle bytes{};
  std::uint32_t state = 1;
  for (std::uint8_t& byte : bytes) {
    state = state * 1'664'525 + 1'013'904'223;
    byte = static_cast<std::uint8_t>(1 + (state >> 16) % 255);
  }
  return bytes;
}();

std::size_t start_of(std::size_t seed, std::size_t offset) { return (seed * 7919 + offset) % period; }

testing::AssertionResult repeats(Bytes bytes, const Cycle& cycle, std::size_t start) {
  for (std::size_t done = 0; done < bytes.size(); start = 0) {
    const std::size_t run = std::min(bytes.size() - done, period - start);
    if (std::memcmp(&bytes[done], &cycle.at(start), run) != 0) {
      std::size_t same = 0;
      while (same + 1 < run && bytes[done + same] == std::byte{cycle.at(start + same)}) ++same;
      return testing::AssertionFailure()
             << "byte " << done + same << " of " << bytes.size() << " is " << static_cast<int>(bytes[done + same])
             << ", not " << static_cast<int>(cycle.at(start + same));
    }
    done += run;
  }
  return testing::AssertionSuccess();
}

std::span<std::byte> map(std::size_t size, int protection, int flags, int file) {
  void* const memory = mmap(nullptr, size, protection, flags, file, 0);
  if (memory == MAP_FAILED) must(-1, "mmap");
  return {static_cast<std::byte*>(memory), size};
}

}  // namespace

void fill_pattern(std::span<std::byte> bytes, std::size_t seed, std::size_t offset) {
  for (std::size_t start = start_of(seed, offset); !bytes.empty(); start = 0) {
    const std::size_t run = std::min(bytes.size(), period - start);
    std::memcpy(bytes.data(), &pattern.at(start), run);
    bytes = bytes.subspan(run);
  }
}

testing::AssertionResult has_pattern(Bytes bytes, std::size_t seed, std::size_t offset) {
  return repeats(bytes, pattern, start_of(seed, offset));
}

void fill_with(std::span<std::byte> bytes, std::uint8_t value) {
  if (!bytes.empty()) std::memset(bytes.data(), value, bytes.size());
}

testing::AssertionResult is_filled_with(Bytes bytes, std::uint8_t value) {
  Cycle same;
  std::memset(same.data(), value, same.size());
  return repeats(bytes, same, 0);
}

std::uint64_t word_at(Bytes bytes, std::size_t offset) {
  std::uint64_t value = 0;
  if (offset + sizeof value > bytes.size()) throw std::out_of_range("too few bytes for a word");
  std::memcpy(&value, &bytes[offset], sizeof value);
  return value;
}

void set_word(std::span<std::byte> bytes, std::uint64_t value, std::size_t offset) {
  std::memcpy(&bytes[offset], &value, sizeof value);
}

__attribute__((no_sanitize("thread"))) std::uint8_t peek(Bytes bytes, std::size_t offset) {
  // Not an atomic load, which the thread sanitizer would still see.
  const std::uint8_t value = *reinterpret_cast<const volatile std::uint8_t*>(&bytes[offset]);
  if constexpr (!sanitized) std::atomic_thread_fence(std::memory_order_acquire);
  return value;
}

Mapping::Mapping(std::size_t size)
    : bytes_(map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1)) {}

Mapping::Mapping(int file, std::size_t size, int protection) : bytes_(map(size, protection, MAP_SHARED, file)) {}

Mapping::~Mapping() { munmap(bytes_.data(), bytes_.size()); }

void Mapping::protect(int protection) const {
  must(mprotect(bytes_.data(), bytes_.size(), protection), "mprotect");
}

}  // namespace yonder::test
