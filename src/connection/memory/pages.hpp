#pragma once

#include <cstddef>
#include <span>

namespace yonder::detail {

inline constexpr std::size_t huge_page = 2 << 20;

/// Has the kernel back all of this fresh memory now. Throws `out_of_memory`.
void prefault(std::span<std::byte> memory);
/// Returns whether all of this fresh memory is now in huge pages. If not, it works as before.
bool make_huge(std::span<std::byte> memory) noexcept;

}  // namespace yonder::detail
