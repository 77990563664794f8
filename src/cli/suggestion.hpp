#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace yonder::cli {

/// The name that `typed` is most likely a slip for: one that is a letter or two away, or else one that it starts.
std::optional<std::string> nearest_name(std::string_view typed, std::span<const std::string> names);

}  // namespace yonder::cli
