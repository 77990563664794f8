#pragma once

#include "yonder/event.hpp"

namespace yonder::ninep {

/// For coroutines of one thread that wait in a loop for a condition: whoever changes it sets the event.
inline Operation<> next_change(Event& changed) {
  changed.reset();
  return changed.wait();
}

}  // namespace yonder::ninep
