#pragma once

#include <string>
#include <string_view>

#include "base/descriptor.hpp"

namespace yonder::detail {

/// A listening Unix socket that is named by a prefix and the process id. If that is a path, the file is the owner's
/// alone and goes with this object.
class NamedSocket {
 public:
  /// Throws `invalid_argument`, or the system's error.
  explicit NamedSocket(std::string_view prefix);
  NamedSocket(const NamedSocket&) = delete;
  NamedSocket& operator=(const NamedSocket&) = delete;
  ~NamedSocket();

  [[nodiscard]] int get() const noexcept { return socket_.get(); }

 private:
  Descriptor socket_;
  std::string path_;  ///< Absolute, since the program may change its directory. Empty for an abstract name.
};

}  // namespace yonder::detail
