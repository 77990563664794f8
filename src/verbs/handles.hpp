// Owners for what libibverbs and librdmacm hand out.
#pragma once

#include <fcntl.h>

#include <memory>

#include "base/fork.hpp"

namespace yonder::verbs {

template <auto Destroy>
struct Deleter {
  template <class T>
  void operator()(T* object) const noexcept {
    Destroy(object);
  }
};

template <class T, auto Destroy>
using Handle = std::unique_ptr<T, Deleter<Destroy>>;

/// Keeps a descriptor of those libraries from blocking, and from forked children. Declare it after the handle that
/// closes the descriptor.
class Borrowed {
 public:
  explicit Borrowed(int descriptor) : descriptor_(descriptor) {
    withhold_from_children(descriptor);
    fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK);
  }
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed() { stop_withholding(descriptor_); }

  [[nodiscard]] int get() const noexcept { return descriptor_; }

 private:
  int descriptor_;
};

}  // namespace yonder::verbs
