// What the two ends of the transport share.
#pragma once

#include <optional>

#include "ninep/codec.hpp"
#include "yonder/ninep/transport.hpp"

namespace yonder::ninep {

/// A whole message, in pool memory.
template <class Body>
Buffer make_message(const Domain& domain, Type type, const Body& body) {
  Buffer message = domain.allocate(encoded_size(body));
  encode(type, body, message.data());
  return message;
}

/// A connection, with the steps of its end.
struct Channel {
  Channel(Context& loop, Connection opened, const TransportOptions& given)
      : context(loop), connection(std::move(opened)), options(given), peer(connection.peer_name()) {}

  /// Drops the connection. Only the first cause counts.
  void end(const Error& cause);
  /// From flushing, through closing, to closed. The caller keeps this object alive.
  Task<> finish_closing();
  void begin_closing() noexcept;
  /// Throws `invalid_argument` unless the buffer starts with its own size.
  static Header header_to_send(const Buffer& message);

  Context& context;
  Connection connection;
  const TransportOptions options;
  const std::string peer;
  State state = State::connected;
  std::optional<Error> ending;  ///< Set in the states `closed` and `error`.
};

/// The core of a handle. Throws `invalid_state` if the handle was moved from.
template <class Pointer>
const Pointer& alive(const Pointer& core) {
  if (!core) throw Error(Errc::invalid_state, "this 9P handle has been closed or moved from");
  return core;
}

}  // namespace yonder::ninep
