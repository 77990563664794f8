// Each test, written three times in the obvious way: with default options, the program's own memory, and one
// operation at a time. A server runs until it is killed.
#pragma once

#include <utility>

#include "meter.hpp"
#include "plan.hpp"

namespace everyday {

void serve_with_sockets(const Plan& plan);
void run_with_sockets(const Plan& plan, Meter& meter);

void serve_with_context(const Plan& plan);
void run_with_context(const Plan& plan, Meter& meter);

void serve_with_manager(const Plan& plan);
void run_with_manager(const Plan& plan, Meter& meter);

/// Gives an operation or a call its deadline, if the plan has them.
template <class Operation>
Operation limited(const Plan& plan, Operation operation) {
  return plan.deadline ? std::move(operation).within(timeout) : std::move(operation);
}

}  // namespace everyday
