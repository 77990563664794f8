// Owners for what libibverbs and librdmacm hand out.
#pragma once

#include <fcntl.h>

#include <memory>

#include "base/errors.hpp"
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
    const int flags = fcntl(descriptor, F_GETFL);
    if (flags < 0 || fcntl(descriptor, F_SETFL, flags | O_NONBLOCK) != 0) {
      throw system_error("cannot make an RDMA descriptor non-blocking");
    }
    withhold_from_children(descriptor);
  }
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed() { stop_withholding(descriptor_); }

  [[nodiscard]] int get() const noexcept { return descriptor_; }

 private:
  int descriptor_;
};

}  // namespace yonder::verbs
