#pragma once

#include <cstdint>

namespace yonder::detail {

/// Decides whether a receive polls the wire for its message before it suspends. After a few in a row have done so
/// in vain, only one now and then does, until that finds a message.
class Patience {
 public:
  [[nodiscard]] bool would_wait() const noexcept { return misses_ < 4 || misses_ % 32 == 0; }

  /// A message that was there at once says nothing about waiting.
  void note(bool waited, bool found) noexcept {
    if (!found) {
      ++misses_;
    } else if (waited) {
      misses_ = 0;
    }
  }

 private:
  std::uint32_t misses_ = 0;
};

}  // namespace yonder::detail
