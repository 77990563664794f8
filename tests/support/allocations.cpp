#include "support/allocations.hpp"

#include <atomic>
#include <cstdlib>
#include <limits>
#include <new>

namespace yonder::test {
namespace {

constexpr std::size_t none = std::numeric_limits<std::size_t>::max();
// Relaxed, so that they order nothing that the thread sanitizer would otherwise report.
constexpr auto relaxed = std::memory_order_relaxed;
std::atomic<std::size_t> made{0};
std::atomic<std::size_t> live{0};
std::atomic<std::size_t> doomed{none};

void* allocate(std::size_t size,
               std::align_val_t alignment = std::align_val_t{alignof(std::max_align_t)}) noexcept {
  if (made.fetch_add(1, relaxed) == doomed.load(relaxed)) return nullptr;
  void* memory = nullptr;
  const auto boundary = static_cast<std::size_t>(alignment);
  if (posix_memalign(&memory, boundary < sizeof(void*) ? sizeof(void*) : boundary, size) != 0) return nullptr;
  live.fetch_add(1, relaxed);
  return memory;
}

void* or_throw(void* memory) {
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void release(void* memory) noexcept {
  if (memory != nullptr) live.fetch_sub(1, relaxed);
  std::free(memory);
}

}  // namespace

std::size_t allocations() { return made.load(relaxed); }
std::size_t live_allocations() { return live.load(relaxed); }
void fail_allocation(std::size_t skipped) { doomed.store(allocations() + skipped, relaxed); }
bool stop_failing_allocations() { return doomed.exchange(none, relaxed) < allocations(); }

}  // namespace yonder::test

// Every form, because a sanitizer's runtime replaces each one that is left out.
using std::align_val_t;
using std::nothrow_t;
using std::size_t;
using yonder::test::allocate;
using yonder::test::or_throw;
using yonder::test::release;

void* operator new(size_t size) { return or_throw(allocate(size)); }
void* operator new[](size_t size) { return or_throw(allocate(size)); }
void* operator new(size_t size, align_val_t alignment) { return or_throw(allocate(size, alignment)); }
void* operator new[](size_t size, align_val_t alignment) { return or_throw(allocate(size, alignment)); }
void* operator new(size_t size, const nothrow_t& /*tag*/) noexcept { return allocate(size); }
void* operator new[](size_t size, const nothrow_t& /*tag*/) noexcept { return allocate(size); }
void* operator new(size_t size, align_val_t unit, const nothrow_t& /*tag*/) noexcept {
  return allocate(size, unit);
}
void* operator new[](size_t size, align_val_t unit, const nothrow_t& /*tag*/) noexcept {
  return allocate(size, unit);
}
void operator delete(void* memory) noexcept { release(memory); }
void operator delete[](void* memory) noexcept { release(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { release(memory); }
void operator delete[](void* memory, size_t /*size*/) noexcept { release(memory); }
void operator delete(void* memory, align_val_t /*alignment*/) noexcept { release(memory); }
void operator delete[](void* memory, align_val_t /*alignment*/) noexcept { release(memory); }
void operator delete(void* memory, size_t /*size*/, align_val_t /*alignment*/) noexcept { release(memory); }
void operator delete[](void* memory, size_t /*size*/, align_val_t /*alignment*/) noexcept { release(memory); }
