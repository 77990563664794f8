// A forked child has none of the pool's mappings. But it inherits Python's arrays on them, which cannot raise an
// error when they are used. So it gets a private mapping in their place: it reads what the parent has there, and
// its own writes stay its own.
#pragma once

#include <cstddef>

namespace yonder::python {

/// `data` is the start of a buffer of the pool.
void show_to_children(const std::byte* data);
void hide_from_children(const std::byte* data) noexcept;

}  // namespace yonder::python
