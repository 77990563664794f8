// The passive end. It does what the client asks, and the client judges.
#include <fmt/core.h>

#include <algorithm>

#include "cli/bench/pattern.hpp"
#include "cli/check/command.hpp"
#include "cli/check/protocol.hpp"
#include "cli/output.hpp"

namespace yonder::cli::check {
namespace {

/// With `largest`, this bounds the server's memory.
constexpr std::uint32_t most_clients = 64;

/// The memory that one client has open.
struct Target {
  std::vector<std::byte> adopted;
  Buffer memory;
  Grant grant;
};

Task<> open_target(Context& context, Connection& peer, Target& target, Request request) {
  using Kind = Request::Kind;
  target.grant = {};
  target.memory = {};
  const std::size_t size = request.number + 2 * margin;
  const bool read_only = request.kind == Kind::grant_read_only;
  if (read_only || request.kind == Kind::grant_adopted) {
    target.adopted.resize(size);
    target.memory = context.adopt(std::span(target.adopted), {.read_only = read_only});
  } else {
    target.memory = context.allocate(size);
  }
  bench::fill_pattern(target.memory.bytes(), first_pattern);
  const Buffer middle = target.memory.slice(margin, request.number);
  const Access access = read_only ? Access::read : Access::read | Access::write;
  if (request.kind == Kind::share) {
    target.grant = co_await context.domain().share(middle, access);
  } else {
    target.grant = co_await peer.grant(middle, read_only ? access : access | Access::atomic);
  }
  const Capabilities can = peer.capabilities();
  std::vector<std::byte> reply = target.grant.remote().encode();
  reply.insert(reply.begin(), static_cast<std::byte>((can.atomics ? with_atomics : 0) |
                                                     (can.private_grants ? with_private_grants : 0)));
  co_await peer.send(reply);
}

Task<> echo_messages(Connection& peer, std::uint32_t count) {
  for (std::uint32_t i = 0; i < count; ++i) {
    const Message message = co_await peer.receive();
    co_await peer.send(message.bytes());
  }
}

Task<> send_and_close(Connection& peer, std::uint32_t count) {
  for (std::vector<std::byte> message; message.size() < count; message.emplace_back()) {
    bench::fill_pattern(message, message.size());
    co_await peer.send(message);
  }
  co_await peer.close();
}

Task<> answer_requests(Context& context, Connection& peer) {
  using Kind = Request::Kind;
  for (Target target;;) {
    // Some checks break the connection on purpose.
    const Result<Message> message = co_await peer.receive().as_result();
    if (!message) co_return;
    const Request request = Request::decode(*message);
    if (request.kind <= Kind::share) {
      co_await open_target(context, peer, target, request);
    } else if (request.kind == Kind::checksum) {
      const auto sum = checksum_of(target.memory.bytes());
      co_await peer.send(sum);
    } else if (request.kind == Kind::revoke) {
      co_await target.grant.revoke();
      co_await peer.send(Bytes());
    } else if (request.kind == Kind::echo) {
      co_await echo_messages(peer, request.number);
    } else if (request.kind == Kind::send_and_close) {
      co_await send_and_close(peer, request.number);
    } else if (request.kind == Kind::stall) {
      co_await peer.closed().as_result();
      co_return;
    } else {
      // A connection that is destroyed while sends wait for credit is stopped at once.
      for (int i = 0; i < 300; ++i) peer.send(Bytes()).then([](const Result<>&) {});
      co_return;
    }
  }
}

Task<> serve_one(Context& context, ConnectRequest request) {
  const std::string client = request.peer_name();
  Connection peer;
  try {
    peer = co_await context.accept(std::move(request));
    co_await answer_requests(context, peer);
  } catch (const std::exception& error) {
    // A client that has seen enough leaves without waiting for its last acknowledgement.
    if (!peer || peer.state() == State::connected) print_note(fmt::format("client {}: {}", client, error.what()));
  }
}

Task<> take_requests(Context& context, Listener& listener) {
  for (;;) {
    ConnectRequest request = co_await listener.next_request();
    if (std::ranges::equal(request.private_data(), as_bytes(hello))) {
      context.spawn(serve_one(context, std::move(request)));
    } else {
      request.reject("this is yonder check --listen, and takes only yonder check of its own version");
    }
  }
}

}  // namespace

Listener listen_for_checks(Context& context, const Address& address, const Options& options) {
  // It fetches nothing unasked, so that a stall holds up the client's sends.
  const ConnectionOptions connection{
      .max_message_size = largest, .max_held_bytes = 0, .private_data = as_bytes(hello), .device = options.device};
  return context.listen(address.to_string(),
                        {.connection = connection, .manual_accept = true, .max_connections = most_clients});
}

void serve(Context& context, Listener& listener) { context.run(take_requests(context, listener)); }

}  // namespace yonder::cli::check
