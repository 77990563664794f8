#pragma once

#include <cstddef>
#include <span>

namespace yonder {

/// False if some of `memory` is not mapped, or is mapped without the right to write; true if the kernel does not
/// tell. It changes no byte, but may fault a few pages in for writing, so ask only about memory that is to be
/// written.
bool is_mapped_writable(std::span<const std::byte> memory) noexcept;

}  // namespace yonder
