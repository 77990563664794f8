#pragma once

#include "arguments.hpp"

namespace yonder::bench {

/// What a client of the scenario server may send. Any other message is echoed.
inline constexpr std::string_view grant_pool = "pool";        ///< Answered with a Remote of `size` bytes.
inline constexpr std::string_view grant_adopted = "adopted";  ///< The same, in the server's own memory.
/// Echoed, and echoed again once the server's thread has slept outside the library for longer than a measurement.
inline constexpr std::string_view go_to_sleep = "sleep";

/// Serves any number of connections on loopback, until the process is killed.
void serve_scenarios(const Arguments& arguments, const cli::ServerProcess::Ready& ready);

}  // namespace yonder::bench
