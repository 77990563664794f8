#pragma once

#include <string_view>

#include "yonder/offload/status.hpp"

namespace yonder::offload {

/// The error for a status other than `ok`. `explanation` may come from a peer; if empty, the status's usual one
/// serves.
[[gnu::cold]] Error refusal(Status status, std::string_view explanation = {});

}  // namespace yonder::offload
