#include "ninep/channel.hpp"

#include "base/errors.hpp"

namespace yonder::ninep {

ConnectionOptions connection_options(const TransportOptions& options) {
  const auto require = [](std::string_view name, std::int64_t value, std::int64_t least, std::int64_t most) {
    if (value >= least && value <= most) return;
    throw make_error(Errc::invalid_argument, "the option {} must be {} to {}, not {}", name, least, most, value);
  };
  const std::uint32_t size = options.message_size == 0 ? max_message_size : options.message_size;
  require("message_size", size, min_message_size, max_message_size);
  require("send_depth", options.send_depth, 1, max_depth);
  require("receive_depth", options.receive_depth, 1, max_depth);
  require("timeout", options.timeout.count(), 1, std::chrono::milliseconds(std::chrono::years(1)).count());
  return {.mode = Mode::plain,
          .send_depth = options.send_depth,
          .receive_depth = options.receive_depth + 1,  // For a flush.
          .receive_size = size,
          .list_length = 1,
          .connect_timeout = options.timeout,
          .reserved_port = options.reserved_port,
          .key_file = options.key_file};
}

void Channel::end(const Error& cause) {
  if (ending) return;
  ending = cause.scope() == Scope::operation ? cause.with(Scope::connection) : cause;
  state = cause.code() == Errc::closed ? State::closed : State::error;
  connection = {};
}

void Channel::begin_closing() noexcept {
  if (state == State::connected) state = State::flushing;
}

Task<> Channel::finish_closing() {
  if (!ending) {
    state = State::closing;
    const Result<> closed = co_await connection.close().within(options.timeout).as_result();
    end(closed ? make_error(Errc::closed, "{}: the connection is closed", peer) : closed.error());
  }
  if (state == State::error) throw Error(*ending);
}

Header Channel::header_to_send(const Buffer& message) {
  if (message.size() < header_size || Decoder(message.bytes()).get<std::uint32_t>() != message.size()) {
    throw Error(Errc::invalid_argument, "a 9P message starts with its size, its type and its tag");
  }
  return Header::of(message.bytes());
}

}  // namespace yonder::ninep
