#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace yonder::cli {

using JsonValue = std::variant<std::nullptr_t, bool, std::uint64_t, double, std::string_view, std::vector<double>,
                               std::vector<std::uint64_t>>;
using JsonFields = std::vector<std::pair<std::string_view, JsonValue>>;

/// Prints one object on one line of standard output.
void print_json(const JsonFields& fields);

}  // namespace yonder::cli
