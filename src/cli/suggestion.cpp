#include "cli/suggestion.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

namespace yonder::cli {
namespace {

/// The fewest insertions, removals, replacements and swaps of neighbours that turn one into the other.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> above;
  for (std::size_t i = 1; i <= from.size(); ++i) {
    const std::vector<std::size_t> two_above = std::move(above);
    above = row;
    row[0] = i;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1)});
      const bool swapped = i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1];
      if (swapped) row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::optional<std::string> nearest_name(std::string_view typed, std::span<const std::string> names) {
  const std::size_t letters = typed.size() - std::min(typed.size(), typed.find_first_not_of('-'));
  const auto distance = [&](const std::string& name) { return edit_distance(typed, name); };
  const auto nearest = std::ranges::min_element(names, {}, distance);
  if (nearest != names.end() && distance(*nearest) <= (letters > 4 ? 2U : 1U)) return *nearest;
  const auto longer = std::ranges::find_if(names, [&](const std::string& name) { return name.starts_with(typed); });
  if (letters >= 2 && longer != names.end()) return *longer;
  return {};
}

}  // namespace yonder::cli
