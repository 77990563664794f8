// A plugin for the tests, which does what the others never do.
#pragma once

#include <cstdint>

#include "yonder/offload/plugin.h"

namespace yonder::test::probe {

enum Request : std::uint16_t {
  echo = 1,  ///< Answers with the body.
  hold,      ///< Stays pending until `let_go`.
  delay,     ///< Is answered by `progress`, 2 ms later.
  refuse,    ///< Fails with status 300, and the body for an explanation.
  count_up,  ///< The body is a region's key. It adds 1 to its first word, and answers with the earlier value.
};

enum Command : std::uint16_t {
  count_held = 1,  ///< Answers with a byte for each held request of any client.
  let_go,
};

inline constexpr const char* address = "elsewhere:1";

const yonder_plugin* plugin();

}  // namespace yonder::test::probe
