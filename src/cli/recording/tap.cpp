#include <fmt/core.h>

#include "cli/admission.hpp"
#include "cli/exposure.hpp"
#include "cli/interrupt.hpp"
#include "cli/output.hpp"
#include "cli/recording/command.hpp"
#include "cli/recording/relay.hpp"
#include "cli/status.hpp"

namespace yonder::cli::recording {
namespace {

/// With --depth and --max-size, this bounds the tap's memory.
constexpr std::uint32_t most_clients = 128;

ConnectionOptions tap_connection(const TapOptions& options) {
  return {.mode = Mode::plain,
          .send_depth = 16,
          .receive_depth = static_cast<std::uint32_t>(options.depth),
          .receive_size = static_cast<std::uint32_t>(options.max_size),
          .connect_timeout = std::chrono::ceil<std::chrono::milliseconds>(options.timeout)};
}

std::string name_of_peer(const std::string& name, Transport transport) {
  return fmt::format("{} over {}", name, to_string(transport));
}

class Tap {
 public:
  explicit Tap(const TapOptions& options)
      : options_(options),
        listener_(context_.listen(options.listen->to_string(),
                                  {.connection = tap_connection(options), .manual_accept = true})),
        writer_(options.output) {}

  void run() {
    const StopOnInterrupt stop(context_);
    announce_listening(listener_.address());
    print_note("relaying plain-mode Sends only: tap cannot relay one-sided operations");
    if (options_.faults.any()) print_note(fmt::format("injecting faults with --seed {}", *options_.seed));
    context_.on_exception([this](std::exception_ptr failure) {
      if (!failure_) failure_ = std::move(failure);
      context_.stop();
    });
    context_.spawn(take_requests());
    context_.run();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  Task<> take_requests() {
    for (;;) {
      ConnectRequest request = co_await listener_.next_request();
      context_.spawn(serve(std::move(request)));
    }
  }

  Task<> serve(ConnectRequest request) {
    const std::string client = name_of_peer(request.peer_name(), request.transport());
    ++clients_;
    const std::string refusal = co_await relay(std::move(request), client);
    --clients_;
    if (!refusal.empty()) print_note(fmt::format("turned {} away: {}", client, refusal));
  }

  /// Gives the reason if the client was not served. The client is accepted only once the server has accepted us.
  Task<std::string> relay(ConnectRequest request, const std::string& client_name) {
    const auto refuse = [&](std::string_view reason) {
      request.reject(reason);
      return std::string(reason);
    };
    if (clients_ > most_clients) co_return refuse(fmt::format("yonder tap has {} clients already", most_clients));
    if (is_managed_greeting(request.private_data())) {
      co_return refuse("yonder tap cannot relay one-sided operations, which managed mode needs; use plain mode");
    }
    ConnectionOptions connecting = tap_connection(options_);
    connecting.private_data = without_padding(request.private_data());
    const std::string address = options_.server->to_string();
    Result<Connection> server = co_await context_.connect(address, connecting).as_result();
    if (!server) co_return refuse(fmt::format("yonder tap: {}", server.error().what()));
    const Bytes reply = without_padding(server->private_data());
    Result<Connection> client = co_await context_.accept(std::move(request), reply).as_result();
    if (!client) co_return std::string(client.error().what());

    const std::uint32_t number = ++connections_;
    print_note(fmt::format("connection {}: from {} to {}", number, client_name,
                           name_of_peer(server->peer_name(), server->transport())));
    Relay relay(context_, options_, writer_, number, std::move(*client), std::move(*server));
    const std::string ending = co_await relay.run();
    if (!failure_) print_note(fmt::format("connection {}: {}", number, ending));
    co_return std::string();
  }

  const TapOptions& options_;
  Context context_{command_domain()};
  Listener listener_;
  Writer writer_;  ///< After the listener, so that a port in use does not cost an earlier recording.
  std::exception_ptr failure_;
  std::uint32_t clients_ = 0;
  std::uint32_t connections_ = 0;
};

}  // namespace

int run_tap(const TapOptions& options) {
  TapOptions seeded = options;
  if (!seeded.seed) seeded.seed = std::random_device()();
  Tap(seeded).run();
  return exit_done;
}

}  // namespace yonder::cli::recording
