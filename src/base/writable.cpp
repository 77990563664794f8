#include "base/writable.hpp"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <memory>
#include <optional>

#include "base/bytes.hpp"

namespace yonder {
namespace {

// From the kernel's headers, since the C library may be older than the kernel.
constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, Linux 5.14

/// struct procmap_query, Linux 6.11.
struct MappingQuery {
  std::uint64_t size = sizeof(MappingQuery);
  std::uint64_t wanted = 2;  // PROCMAP_QUERY_VMA_WRITABLE
  std::uint64_t address = 0;
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::array<std::uint64_t, 8> rest{};
};
constexpr unsigned long query_mapping = _IOWR('f', 17, MappingQuery);

/// Up to here, one call that walks the pages costs less than opening the list of mappings.
constexpr std::size_t most_to_populate = 256 << 10;

/// Nothing if the kernel lacks the call.
std::optional<bool> query_maps(std::FILE* maps, std::uint64_t from, std::uint64_t to) noexcept {
  while (from < to) {
    MappingQuery query{.address = from};
    if (ioctl(fileno(maps), query_mapping, &query) != 0)
      return errno == ENOENT ? std::optional(false) : std::nullopt;
    from = query.end;
  }
  return true;
}

/// The lines ascend, and start like "7f0a4000-7f0a6000 rw-p".
bool read_maps(std::FILE* maps, std::uint64_t from, std::uint64_t to) noexcept {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  char write = 0;
  // NOLINTNEXTLINE(cert-err34-c): the kernel wrote the numbers
  while (from < to && std::fscanf(maps, "%" SCNx64 "-%" SCNx64 " %*c%c%*[^\n]", &start, &end, &write) == 3) {
    if (end <= from) continue;
    if (start > from || write != 'w') return false;
    from = end;
  }
  return from >= to || std::ferror(maps) != 0;
}

}  // namespace

bool is_mapped_writable(std::span<const std::byte> memory) noexcept {
  if (memory.empty()) return true;
  const std::uint64_t from = address_of(memory.data());
  const std::uint64_t to = from + memory.size();
  const std::uint64_t page = from - from % static_cast<std::uint64_t>(getpagesize());
  // A failure has too many causes to be an answer: an old kernel, a device's memory, a file that is too short.
  if (memory.size() <= most_to_populate && madvise(pointer_to(page), to - page, populate_write) == 0) return true;
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> maps(std::fopen("/proc/thread-self/maps", "re"),
                                                             std::fclose);
  if (!maps) return true;
  const std::optional<bool> answer = query_maps(maps.get(), from, to);
  return answer ? *answer : read_maps(maps.get(), from, to);
}

}  // namespace yonder
