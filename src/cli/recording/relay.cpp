#include "cli/recording/relay.hpp"

#include <fmt/core.h>

#include "cli/output.hpp"
#include "cli/units.hpp"
#include "yonder/when_all.hpp"

namespace yonder::cli::recording {
namespace {

Transcript::End transcript_end(const Connection& peer) {
  const Bytes data = without_padding(peer.private_data());
  return {peer.peer_address(), data.first(std::min(data.size(), max_private_data))};
}

}  // namespace

Bytes without_padding(Bytes private_data) {
  while (private_data.size() > max_private_data && private_data.back() == std::byte{0}) {
    private_data = private_data.first(private_data.size() - 1);
  }
  return private_data;
}

Relay::Relay(Context& context, const TapOptions& options, Writer& writer, std::uint32_t number, Connection client,
             Connection server)
    : context_(context),
      options_(options),
      number_(number),
      client_(std::move(client)),
      server_(std::move(server)),
      transcript_(writer, number, transcript_end(client_), transcript_end(server_)) {}

Task<std::string> Relay::run() {
  co_await when_all(carry(Side::client), carry(Side::server));
  co_return fmt::format("ended after {} messages: {}", messages_, ending_);
}

Task<> Relay::carry(Side from) {
  Faults faults(options_.faults, static_cast<std::uint32_t>(*options_.seed), number_, from);
  try {
    for (;;) {
      const Result<Message> message = co_await peer(from).receive().as_result();
      if (!message) {
        const Kind kind = message.error().code() == Errc::closed ? Kind::close : Kind::lost;
        co_return co_await end(kind, from, explain(from, message.error()));
      }
      co_await deliver(from, message->bytes(), faults.next(message->size()));
    }
  } catch (...) {
    // `when_all` would keep the failure until the other direction had ended too.
    context_.post([failure = std::current_exception()] { std::rethrow_exception(failure); });
  }
}

Task<> Relay::deliver(Side from, Bytes message, Fate fate) {
  const auto deliverable = [&] { return ending_.empty() && peer(other(from)).state() == State::connected; };
  if (fate.delay.count() > 0 && deliverable()) co_await context_.sleep(fate.delay);
  // The other direction reports that end, once it has passed on what came before.
  if (!deliverable()) co_return;
  if (fate.drop) {
    co_await end(Kind::dropped, from, fmt::format("dropped on purpose, at a message from the {}", name_of(from)));
    co_return co_await close(from);
  }
  ++messages_;
  std::vector<std::byte> corrupted;
  if (fate.flipped_bit) {
    corrupted.assign(message.begin(), message.end());
    corrupted[*fate.flipped_bit / 8] ^= std::byte{1} << *fate.flipped_bit % 8;
    message = corrupted;
    print_note(fmt::format("connection {}: flipped a bit in byte {} of message {}, from the {}", number_,
                           *fate.flipped_bit / 8, messages_, name_of(from)));
  }
  // First, so that whatever a peer has seen is in the file.
  transcript_.add(Kind::message, from, message, fate.flipped_bit.has_value());
  const Result<> sent = co_await peer(other(from)).send(message).as_result();
  if (!sent && sent.error().scope() == Scope::operation && deliverable()) {
    // The conversation must not go on with a gap.
    co_await end(Kind::lost, other(from), explain(other(from), sent.error()));
    co_await close(other(from));
  }
}

/// Records the first end, and passes it on to the other side.
Task<> Relay::end(Kind kind, Side side, std::string how) {
  if (!ending_.empty()) co_return;
  ending_ = std::move(how);
  transcript_.add(kind, side);
  co_await close(other(side));
}

Task<> Relay::close(Side side) { std::ignore = co_await peer(side).close().within(options_.timeout).as_result(); }

std::string Relay::explain(Side side, const Error& error) {
  if (error.code() == Errc::closed) return fmt::format("the {} closed", name_of(side));
  if (error.code() == Errc::remote_access) {
    return fmt::format("the {} tried an RDMA Read, Write or atomic, and tap cannot relay one-sided operations",
                       name_of(side));
  }
  if (error.code() == Errc::message_too_large) {
    return fmt::format("a message was too long for the {} or for --max-size, which is {}: {}", name_of(side),
                       format_size(options_.max_size), error.what());
  }
  // A NIC may stop a connection without saying what it refused.
  const bool unexplained = error.code() == Errc::protocol && peer(side).transport() == Transport::verbs;
  return fmt::format("the {} was lost: {}{}", name_of(side), error.what(),
                     unexplained ? "; tap cannot relay one-sided operations" : "");
}

}  // namespace yonder::cli::recording
