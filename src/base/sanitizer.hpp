#pragma once

#include <cstddef>

#if defined(__has_feature)
#define YONDER_HAS_FEATURE(feature) __has_feature(feature)
#else
#define YONDER_HAS_FEATURE(feature) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || YONDER_HAS_FEATURE(address_sanitizer)
#define YONDER_ADDRESS_SANITIZER 1
#include <sanitizer/asan_interface.h>
#include <sanitizer/lsan_interface.h>
#else
#define YONDER_ADDRESS_SANITIZER 0
#endif

#if defined(__SANITIZE_THREAD__) || YONDER_HAS_FEATURE(thread_sanitizer)
#define YONDER_THREAD_SANITIZER 1
#else
#define YONDER_THREAD_SANITIZER 0
#endif

namespace yonder {

/// Has the address sanitizer report any use of this memory, or stop doing so.
inline void set_poisoned([[maybe_unused]] const void* memory, [[maybe_unused]] std::size_t size,
                         [[maybe_unused]] bool poisoned) noexcept {
#if YONDER_ADDRESS_SANITIZER
  (poisoned ? __asan_poison_memory_region : __asan_unpoison_memory_region)(memory, size);
#endif
}

}  // namespace yonder
