// The side channel by which the processes of a play order their steps. It is shared memory, so it needs no
// descriptor and works in any namespace.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "support/function_view.hpp"

namespace yonder::test {

/// Owns the steps of one play. It is made before the processes are forked.
class StepBoard {
 public:
  StepBoard();
  StepBoard(const StepBoard&) = delete;
  StepBoard& operator=(const StepBoard&) = delete;
  ~StepBoard();

  /// The steps so far, for a failure's message.
  static std::string history();
};

/// Says that a step has been reached, with a note for whoever waits for it. Each step is announced once.
void announce(std::string_view step, std::string_view note = {});
/// The step's note, if it has been announced.
std::optional<std::string> announced(std::string_view step);

/// These sleep outside the library. The play's watchdog bounds them.
std::string sleep_until(std::string_view step);
void sleep_until(Condition condition);

}  // namespace yonder::test
