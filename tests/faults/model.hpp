// Two endpoints that follow a list of commands, beside a plain model of their memories and messages.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include "yonder/address.hpp"

namespace yonder::test {

/// Any values make a valid command, and smaller ones a simpler one, so that a failing list shrinks well.
struct Command {
  enum class Kind : std::uint8_t { write, read, fetch_add, compare_swap, send, settle, grant, revoke, close };
  enum class Twist : std::uint8_t { none, cancelled, deadline, old_key };

  Kind kind{};
  Twist twist{};
  std::uint32_t place = 0;  ///< Chooses the end that acts, the peer's buffer, and pool or adopted memory.
  std::uint32_t offset = 0;
  std::uint32_t size = 0;
};

std::ostream& operator<<(std::ostream& stream, const Command& command);

/// How the endpoints first differed from the model, or nothing if they never did.
std::string first_difference(Transport transport, bool survive_deadlines, const std::vector<Command>& commands);

}  // namespace yonder::test
