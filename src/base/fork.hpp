// A forked child shares sockets, shared memory and device queues with its parent, but none of its threads. So the
// child gives up the descriptors at once, which lets peers notice the parent's death, and leaves the objects alone.
#pragma once

#include <cstdint>

namespace yonder {

/// Marks a descriptor to be replaced by /dev/null in a forked child. `Descriptor` does this by itself.
void withhold_from_children(int descriptor);
/// Call it before the descriptor is closed.
void stop_withholding(int descriptor) noexcept;

/// Remembers which process made an object.
class Origin {
 public:
  Origin() noexcept;
  [[nodiscard]] bool inherited() const noexcept { return generation_ != current_generation; }

 private:
  friend struct ForkHandlers;
  /// Written only in a new child, which has one thread.
  static inline std::uint32_t current_generation = 0;
  std::uint32_t generation_;
};

/// Keeps the leak checker quiet about an object that is left alone on purpose.
void leave_alone(const void* object) noexcept;

}  // namespace yonder
