#pragma once

#include "base/count.hpp"
#include "yonder/access.hpp"

namespace yonder::device {

/// The Writes, Reads and atomics that go one way over a connection.
struct AccessCounts {
  Count writes, reads, atomics, bytes_written, bytes_read;

  void copy_from(const AccessCounts& other) noexcept {
    for (const auto count : {&AccessCounts::writes, &AccessCounts::reads, &AccessCounts::atomics,
                             &AccessCounts::bytes_written, &AccessCounts::bytes_read}) {
      (this->*count).set(other.*count);
    }
  }
};

/// Beside the rights of a soft key: it is the library's own. Its use is not counted, and it may come from a
/// reserve.
inline constexpr auto internal_key = static_cast<Access>(0x80);

}  // namespace yonder::device
