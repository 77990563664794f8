// Things that the ends of many tests do.
#pragma once

#include "support/end.hpp"

namespace yonder::test {

/// Sends each message back, until the connection ends in any way.
Task<> echo(Connection peer);
/// Has the context accept and echo from now on.
void echo_for_everyone(End& server);
/// Sends small and large messages to a peer that echoes.
void expect_echoes(End& client, Connection& peer, std::size_t count);

/// Offers 1 MiB of pattern 1. The soft device reaches adopted memory only with the help of its process, so freezing
/// this end keeps the peer's transfers in flight.
void offer_adopted(End& server);

template <class T>
Task<> wait_for(Operation<T> operation) {
  co_await operation;
}

/// Starts a coroutine that waits for the operation, and destroys it while it does.
template <class T>
void abandon(End& end, Operation<T> operation) {
  end.context.sleep(5ms).then([&end](const Result<>&) { end.context.stop(); });
  expect_error([&] { end.context.run(wait_for(std::move(operation))); }, Errc::cancelled);
}

}  // namespace yonder::test
