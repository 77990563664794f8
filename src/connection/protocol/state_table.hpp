#pragma once

#include "yonder/state.hpp"

namespace yonder::detail {

bool is_legal_move(State from, State to) noexcept;

}  // namespace yonder::detail
