#include "cli/bench/server.hpp"

#include <fmt/core.h>

#include "cli/bench/endpoint.hpp"
#include "cli/exposure.hpp"
#include "cli/interrupt.hpp"
#include "cli/units.hpp"

namespace yonder::cli::bench {
namespace {

using namespace std::chrono_literals;

Plan admit(ConnectRequest& request, std::uint64_t max_memory) {
  try {
    const Plan plan = Plan::decode(request.private_data());
    if (2 * plan.area_size() <= max_memory) return plan;
    throw std::runtime_error(fmt::format("the test needs {} bytes, and the server's --max-memory is {}",
                                         2 * plan.area_size(), format_size(max_memory)));
  } catch (const std::exception& error) {
    request.reject(error.what());
    throw;
  }
}

/// Drops a client that holds the server for far longer than its plan needs, even at 256 kbit/s.
void limit_time(const std::shared_ptr<Session>& session) {
  const Plan& plan = session->plan;
  const std::chrono::microseconds draining(std::uint64_t{256} * plan.size * plan.depth);
  session->peer.closed()
      .within(30s + 2 * plan.duration + std::min<std::chrono::microseconds>(draining, 2h))
      .then([weak = std::weak_ptr(session)](const Result<>& end) {
        const auto late = weak.lock();
        if (late && !end && end.error().code() == Errc::timed_out) late->peer = {};
      });
}

void serve_session(Session& session) {
  // It outlives a failure, so that the client learns the reason before it sees the effects.
  std::unique_ptr<Endpoint> endpoint;
  try {
    endpoint = open_endpoint(session);
    endpoint->serve();
  } catch (const std::exception& failure) {
    const auto* error = dynamic_cast<const Error*>(&failure);
    if (error != nullptr && error->code() == Errc::closed) return;
    if (!session.peer) throw std::runtime_error("it ran far past its duration");
    if (!interrupted() && session.complain(failure.what()).within(1s).result() && session.peer) {
      std::ignore = session.peer.close().within(1s).result();
    }
    throw;
  }
}

}  // namespace

void run_server(const ServerOptions& options) {
  Context context(command_domain());
  const StopOnInterrupt stop(context);
  ListenOptions listening;
  listening.manual_accept = true;
  listening.connection.max_message_size = std::min(max_size, options.max_memory);
  Listener listener = context.listen(options.address.to_string(), listening);
  options.on_ready(listener.address());

  while (!interrupted()) {
    ConnectRequest request = finish(context, listener.next_request());
    const std::string client = request.peer_name();
    try {
      const Plan plan = admit(request, options.max_memory);
      Connection peer = finish(context, context.accept(std::move(request)));
      const auto session = std::make_shared<Session>(context, std::move(peer), plan, Role::server);
      session->socket_path = options.address.path;
      limit_time(session);
      serve_session(*session);
    } catch (const std::exception& error) {
      if (!interrupted()) options.on_failure(fmt::format("client {}: {}", client, error.what()));
    }
  }
}

}  // namespace yonder::cli::bench
