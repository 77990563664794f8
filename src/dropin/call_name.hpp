#pragma once

#include <algorithm>
#include <cstddef>

namespace yonder::dropin {

/// A function's name, as a template argument.
template <std::size_t Size>
struct CallName {
  constexpr CallName(const char (&name)[Size]) noexcept { std::copy_n(name, Size, text); }
  char text[Size]{};
};

}  // namespace yonder::dropin
