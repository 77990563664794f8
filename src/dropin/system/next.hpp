// The way from a call that this library takes over to the definition that it hides.
#pragma once

#include <dlfcn.h>

#include <atomic>

#include "dropin/call_name.hpp"

namespace yonder::dropin {

/// Another library's constructor or allocator may call before ours has run, so this takes no lock and no memory.
template <CallName Name, CallName Version = "">
class Next {
 public:
  static void* get() noexcept {
    static_cast<void>(found_at_start_);
    void* address = address_.load(std::memory_order_relaxed);
    if (address != nullptr) return address;
    address = *Version.text == '\0' ? dlsym(RTLD_NEXT, Name.text) : dlvsym(RTLD_NEXT, Name.text, Version.text);
    address_.store(address, std::memory_order_relaxed);
    return address;
  }

 private:
  /// Relaxed: all threads store the same value.
  static inline std::atomic<void*> address_ = nullptr;
  /// A signal handler may be the first to call, and could not take the loader's lock.
  static inline const bool found_at_start_ = get() != nullptr;
};

}  // namespace yonder::dropin

/// A call whose versions differ needs its version too: before glibc 2.36, dlsym gives the oldest.
#define YONDER_NEXT(call, ...) \
  reinterpret_cast<decltype(&::call)>(::yonder::dropin::Next<#call __VA_OPT__(, ) __VA_ARGS__>::get())
