#include <array>

#include "cli/exposure.hpp"
#include "cli/interrupt.hpp"
#include "cli/output.hpp"
#include "cli/ping/command.hpp"
#include "cli/ping/protocol.hpp"
#include "cli/status.hpp"

namespace yonder::cli::ping {
namespace {

/// With `max_size`, this bounds the server's memory.
constexpr std::uint32_t max_clients = 256;
constexpr std::array<std::byte, message_size> go_ahead{};
/// The go-ahead that follows a write proves that it was placed, and rping expects nothing in between.
constexpr TransferOptions unconfirmed{.unconfirmed = true};

Task<> answer_round(Context& context, Connection& peer, Remote source, const Options& options) {
  if (source.size() > max_size) {
    throw std::runtime_error(fmt::format("it offered {} bytes, and the most is {}", source.size(), max_size));
  }
  const Buffer buffer = context.allocate(source.size());
  co_await peer.read(buffer, source).within(options.timeout);
  const std::string_view text = text_of(buffer.bytes());
  if (options.verbose) print_line("server ping data: " + terminal_text(text));
  co_await peer.send(go_ahead).within(options.timeout);

  const Message second = co_await peer.receive().within(options.timeout);
  const Buffer echo = buffer.slice(0, std::min(text.size() + 1, buffer.size()));
  const Remote sink = decode_advertisement(second);
  co_await peer.write(echo, sink, unconfirmed).within(options.timeout);
  co_await peer.send(go_ahead).within(options.timeout);
}

Task<> serve_client(Context& context, Connection peer, const Options& options) {
  const std::string client = fmt::format("{} over {}", peer.peer_name(), to_string(peer.transport()));
  std::uint64_t rounds = 0;
  std::string ending = "done";
  try {
    for (;; ++rounds) {
      // Plain mode has no keepalive, so only a time limit frees the place of a client that vanished.
      const Result<Message> first = co_await peer.receive().within(max_interval + options.timeout).as_result();
      if (!first && first.error().code() == Errc::closed) break;
      if (!first) throw first.error();
      co_await answer_round(context, peer, decode_advertisement(*first), options);
    }
  } catch (const std::exception& error) {
    ending = error.what();
  }
  print_note(fmt::format("client {}, after {} rounds: {}", client, rounds, ending));
}

Task<> accept_clients(Context& context, Listener& listener, const Options& options) {
  for (;;) {
    Connection peer = co_await listener.accept();
    context.spawn(serve_client(context, std::move(peer), options));
  }
}

}  // namespace

int run_server(const Options& options) {
  Context context(command_domain());
  const StopOnInterrupt stop(context);
  ListenOptions listening{.connection = connection_options(), .max_connections = max_clients};
  listening.connection.tuning.crc = options.crc;
  Listener listener = context.listen(options.listen->to_string(), listening);
  announce_listening(listener.address());
  context.run(accept_clients(context, listener, options));
  return exit_done;
}

}  // namespace yonder::cli::ping
