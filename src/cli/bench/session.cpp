#include "cli/bench/session.hpp"

#include <fmt/core.h>

#include <stdexcept>

#include "cli/interrupt.hpp"

namespace yonder::cli::bench {
namespace {

using namespace std::chrono_literals;

constexpr char news_mark = '+';
constexpr char complaint_mark = '!';
constexpr std::size_t longest_control_message = 1024;

void throw_complaint(std::string_view message) {
  if (message.starts_with(complaint_mark)) {
    throw std::runtime_error(fmt::format("the other end failed: {}", message.substr(1)));
  }
}

Task<std::string> receive_control(Session& session) {
  const Buffer room = session.context.allocate(longest_control_message);
  const std::size_t size = co_await session.peer.receive_into(room);
  co_return std::string(reinterpret_cast<const char*>(room.data()), size);
}

}  // namespace

Operation<> Session::tell(std::string_view text) { return peer.send(fmt::format("{}{}", news_mark, text)); }

Operation<> Session::complain(std::string_view reason) {
  return peer.send(fmt::format("{}{}", complaint_mark, reason.substr(0, longest_control_message - 1)));
}

std::string Session::hear() {
  const std::string message = context.run(receive_control(*this));
  throw_complaint(message);
  if (!message.starts_with(news_mark)) throw std::runtime_error("the peer is not a yonder bench");
  return message.substr(1);
}

void Session::throw_if_complained() {
  if (const auto message = peer.receive().within(100ms).result()) throw_complaint(message->text());
}

std::string Session::exchange(std::string_view text) {
  finish(context, tell(text));
  return hear();
}

Remote Session::exchange(const Remote& range) {
  const auto encoded = range.encode();
  const std::string theirs = exchange({reinterpret_cast<const char*>(encoded.data()), encoded.size()});
  return Remote::decode(std::as_bytes(std::span(theirs)));
}

void Session::check() {
  throw_if_interrupted();
  context.poll();
  if (peer.state() == State::connected) return;
  finish(context, peer.closed());
  throw Error(Errc::closed, "the peer closed the connection");
}

}  // namespace yonder::cli::bench
