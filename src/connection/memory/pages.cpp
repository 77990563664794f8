#include "connection/memory/pages.hpp"

#include <sys/mman.h>

#include "base/errors.hpp"
#include "base/log.hpp"

namespace yonder::detail {
namespace {

// From linux/mman.h, since the C library may be older than the kernel.
constexpr int advise_populate_write = 23;  // Linux 5.14
constexpr int advise_collapse = 25;        // Linux 6.1

void touch_every(std::size_t step, std::span<std::byte> memory) noexcept {
  for (std::size_t at = 0; at < memory.size(); at += step) static_cast<volatile std::byte&>(memory[at]) = {};
}

}  // namespace

void prefault(std::span<std::byte> memory) {
  if (madvise(memory.data(), memory.size(), advise_populate_write) == 0) return;
  if (errno == ENOMEM || errno == EFAULT) {
    throw make_error(Errc::out_of_memory, "cannot prefault {} bytes: the host or container has too little memory",
                     memory.size());
  }
  touch_every(4096, memory);
}

bool make_huge(std::span<std::byte> memory) noexcept {
  // The advice is enough where shmem_enabled allows it. A collapse works even where that says "never", and tells
  // whether it did, but it passes over a range that has no page at all.
  madvise(memory.data(), memory.size(), MADV_HUGEPAGE);
  touch_every(huge_page, memory);
  if (madvise(memory.data(), memory.size(), advise_collapse) == 0) return true;
  log::write(log::Area::memory, log::Level::info, "{}; the pool uses ordinary pages",
             system_error("cannot get huge pages").what());
  return false;
}

}  // namespace yonder::detail
