#pragma once

#include <functional>

#include "cli/check/session.hpp"

namespace yonder::cli::check {

/// A check throws this if one of the two devices lacks what it is about.
struct Skipped : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Check {
  std::string name;
  /// It gets a connected session, and throws to fail.
  std::function<Task<>(Session&)> run;
};

std::vector<Check> all_checks();

}  // namespace yonder::cli::check
