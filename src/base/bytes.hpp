// Big-endian fields. Callers check the length first.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

namespace yonder {

using Bytes = std::span<const std::byte>;

inline Bytes as_bytes(std::string_view text) noexcept { return std::as_bytes(std::span(text)); }

inline std::string_view as_text(Bytes bytes) noexcept {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline std::uint64_t address_of(const void* pointer) noexcept { return reinterpret_cast<std::uintptr_t>(pointer); }

inline std::byte* pointer_to(std::uint64_t address) noexcept {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr): RDMA names memory by number
}

/// Whether [offset, offset + length) lies inside [0, size), without overflow.
constexpr bool within(std::uint64_t offset, std::uint64_t length, std::uint64_t size) noexcept {
  return offset <= size && length <= size - offset;
}

/// `unit` is a power of two.
constexpr std::size_t round_up(std::size_t size, std::size_t unit) noexcept {
  return (size + unit - 1) & ~(unit - 1);
}

constexpr std::uint64_t big_endian(std::uint64_t value) noexcept {
  return std::endian::native == std::endian::big ? value : __builtin_bswap64(value);
}

/// memmove, without the call for the few bytes of a header or a small message.
[[gnu::always_inline]] inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  const auto both_ends = [&](auto head) __attribute__((always_inline)) {
    auto tail = head;
    std::memcpy(&head, from, sizeof(head));
    std::memcpy(&tail, from + size - sizeof(tail), sizeof(tail));
    std::memcpy(to, &head, sizeof(head));
    std::memcpy(to + size - sizeof(tail), &tail, sizeof(tail));
  };
  if (size - 8 <= 8) {
    both_ends(std::uint64_t{});
  } else if (size - 4 < 4) {
    both_ends(std::uint32_t{});
  } else if (size > 0) {
    std::memmove(to, from, size);
  }
}

/// memcpy of at most 48 bytes, with no call.
[[gnu::always_inline]] inline void copy_few_bytes(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  if (size - 4 <= 12) [[likely]]
    return copy_bytes(to, from, size);
  if (size > 16) {
    std::memcpy(to, from, 16);
    std::memcpy(to + size / 2 - 8, from + size / 2 - 8, 16);
    std::memcpy(to + size - 16, from + size - 16, 16);
  } else if (size > 0) {
    to[0] = from[0];
    to[size / 2] = from[size / 2];
    to[size - 1] = from[size - 1];
  }
}

/// Starts to bring a cache line here for writing, so that its trip overlaps whatever comes before the store.
inline void claim_line(const void* address) noexcept {
#if defined(__x86_64__)
  // The builtin gives a plain prefetch unless the build names a processor.
  asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

class Writer {
 public:
  explicit Writer(std::byte* start) noexcept : next_(start) {}

  template <std::size_t Size>
  Writer& put(std::uint64_t value) noexcept {
    const std::uint64_t ordered = big_endian(value << (64 - 8 * Size));
    return put(Bytes(reinterpret_cast<const std::byte*>(&ordered), Size));
  }

  Writer& put(Bytes bytes) noexcept {
    if (!bytes.empty()) std::memcpy(next_, bytes.data(), bytes.size());
    next_ += bytes.size();
    return *this;
  }

  [[nodiscard]] std::byte* end() const noexcept { return next_; }

 private:
  std::byte* next_;
};

class Reader {
 public:
  explicit Reader(const std::byte* start) noexcept : next_(start) {}

  template <class T, std::size_t Size = sizeof(T)>
  T get() noexcept {
    std::uint64_t ordered = 0;
    std::memcpy(&ordered, next_, Size);
    next_ += Size;
    return static_cast<T>(big_endian(ordered) >> (64 - 8 * Size));
  }

 private:
  const std::byte* next_;
};

/// For a message that grows as it is written. `width` is 1 to 8.
inline void append_big_endian(std::vector<std::byte>& bytes, std::uint64_t value, std::size_t width) {
  std::array<std::byte, 8> whole{};
  Writer(whole.data()).put<8>(value);
  for (const std::byte part : std::span(whole).last(width)) bytes.push_back(part);
}

/// Removes a field of 1 to 8 bytes from the front.
inline std::uint64_t take_big_endian(Bytes& bytes, std::size_t width) noexcept {
  std::array<std::byte, 8> whole{};
  Writer(whole.data() + whole.size() - width).put(bytes.first(width));
  bytes = bytes.subspan(width);
  return Reader(whole.data()).get<std::uint64_t>();
}

}  // namespace yonder
