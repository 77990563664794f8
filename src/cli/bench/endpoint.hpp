#pragma once

#include <memory>

#include "cli/bench/meter.hpp"
#include "cli/bench/session.hpp"

namespace yonder::cli::bench {

/// One end of a test, on one tier of the API. The two ends have met when it is constructed.
class Endpoint {
 public:
  Endpoint() = default;
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  virtual ~Endpoint() = default;

  /// The client's part. It returns once the meter has run out and the last byte is known to have landed.
  virtual void drive(Meter& meter) = 0;
  /// The server's part. It returns, or throws `closed`, when the client closes the session.
  virtual void serve() = 0;
};

std::unique_ptr<Endpoint> open_on_connection(Session& session);
std::unique_ptr<Endpoint> open_on_queues(Session& session);

inline std::unique_ptr<Endpoint> open_endpoint(Session& session) {
  return session.plan.api == Api::queues ? open_on_queues(session) : open_on_connection(session);
}

}  // namespace yonder::cli::bench
