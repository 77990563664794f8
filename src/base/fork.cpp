#include "base/fork.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <mutex>
#include <vector>

#include "base/sanitizer.hpp"

namespace yonder {

struct ForkHandlers {
  std::mutex mutex;
  std::vector<bool> withheld;

  static ForkHandlers& instance() noexcept {
    // Never destroyed: descriptors are still closed while the process exits.
    union Immortal {
      Immortal() : handlers() { pthread_atfork(before, in_parent, in_child); }
      ~Immortal() {}  // NOLINT(modernize-use-equals-default): a defaulted one would be deleted
      ForkHandlers handlers;
    };
    static Immortal immortal;
    return immortal.handlers;
  }

  static void before() { instance().mutex.lock(); }
  static void in_parent() { instance().mutex.unlock(); }

  static void in_child() {
    ++Origin::current_generation;
    std::vector<bool>& withheld = instance().withheld;
    // Replaced, not closed, so that a later close by the owner cannot hit a reused number.
    const int placeholder = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int descriptor = 0; descriptor < static_cast<int>(withheld.size()); ++descriptor) {
      if (!withheld[static_cast<std::size_t>(descriptor)]) continue;
      if (placeholder < 0 || dup3(placeholder, descriptor, O_CLOEXEC) < 0) close(descriptor);
    }
    if (placeholder >= 0) close(placeholder);
    withheld.clear();
    instance().mutex.unlock();
  }
};

void withhold_from_children(int descriptor) {
  ForkHandlers& handlers = ForkHandlers::instance();
  const auto index = static_cast<std::size_t>(descriptor);
  const std::lock_guard lock(handlers.mutex);
  if (index >= handlers.withheld.size()) handlers.withheld.resize(2 * index + 1024);
  handlers.withheld[index] = true;
}

void stop_withholding(int descriptor) noexcept {
  ForkHandlers& handlers = ForkHandlers::instance();
  const auto index = static_cast<std::size_t>(descriptor);
  const std::lock_guard lock(handlers.mutex);
  if (index < handlers.withheld.size()) handlers.withheld[index] = false;
}

Origin::Origin() noexcept : generation_(current_generation) { ForkHandlers::instance(); }

void leave_alone([[maybe_unused]] const void* object) noexcept {
#if YONDER_ADDRESS_SANITIZER
  __lsan_ignore_object(object);
#endif
}

}  // namespace yonder
