// A forked child shares sockets, shared memory and device queues with its parent, but none of its threads. So the
// child gives up the descriptors at once, which lets peers notice the parent's death, and leaves the objects alone.
#pragma once

#include <cstdint>
#include <memory>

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

/// The same object, but a forked child that lets go of it leaves it alone. It also keeps `parent` alive.
template <class T>
std::shared_ptr<T> owned_here(std::shared_ptr<T> object, std::shared_ptr<void> parent = {}) {
  struct Kept {
    std::shared_ptr<void> parent;
    std::shared_ptr<T> object;
    Origin origin{};
  };
  T* pointer = object.get();
  const auto let_go = [](Kept* kept) { kept->origin.inherited() ? leave_alone(kept) : delete kept; };
  return {std::shared_ptr<Kept>(new Kept{std::move(parent), std::move(object)}, let_go), pointer};
}

template <class T, class... Arguments>
std::shared_ptr<T> make_owned_here(Arguments&&... arguments) {
  return owned_here(std::make_shared<T>(std::forward<Arguments>(arguments)...));
}

}  // namespace yonder
