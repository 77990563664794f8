#pragma once

#include "cli/bench/meter.hpp"
#include "cli/bench/plan.hpp"
#include "yonder/address.hpp"

namespace yonder::cli::bench {

/// Prints each result as it comes: a row of a table, or a line of JSON.
class Report {
 public:
  explicit Report(bool json) : json_(json) {}
  void add(const Plan& plan, Transport transport, const Figures& figures);

 private:
  bool json_;
  bool headed_ = false;
};

}  // namespace yonder::cli::bench
