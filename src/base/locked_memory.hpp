#pragma once

#include <sys/resource.h>

#include <cstdint>

namespace yonder {

/// The bytes that `ulimit -l` lets this process pin. With no limit it is RLIM_INFINITY, the largest number.
inline std::uint64_t locked_memory_limit() noexcept {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur;
}

}  // namespace yonder
