#pragma once

#include <cstddef>
#include <cstdint>

namespace yonder::device {

/// The arguments of `Domain::adopt_file`. The size is not 0.
struct AdoptedFile {
  int descriptor;
  std::uint64_t offset;
  std::size_t size;
  bool writable;
  bool allow_unsealed;
};

}  // namespace yonder::device
