// 9P over RDMA, as Linux speaks it: a plain connection with one message in each Send. This tier knows only a
// message's header and Tflush, so it carries any dialect.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "yonder/context.hpp"

namespace yonder::ninep {

inline constexpr std::uint16_t default_port = 5640;
inline constexpr std::uint32_t min_message_size = 4 << 10;
inline constexpr std::uint32_t max_message_size = 1 << 20;
inline constexpr std::uint32_t max_depth = 4096;

struct TransportOptions {
  /// The largest message that this end takes. 0 picks one for the role; `Requester` and `Responder` take 1 MiB.
  std::uint32_t message_size = 0;
  /// Sends that the device holds at once.
  std::uint32_t send_depth = 32;
  /// Requests in flight. Further ones wait their turn.
  std::uint32_t receive_depth = 32;
  /// For connecting, for closing, and for a server's silence while a request waits.
  std::chrono::milliseconds timeout{30'000};
  /// Client: connect from a port below 1024, which needs CAP_NET_BIND_SERVICE.
  bool reserved_port = false;
  /// See `ConnectionOptions`. `connect` copies it before it returns. The kernel's 9P client cannot use a key.
  std::string_view key_file{};
};

/// What to listen with, for connections that are given to a `Responder`. Throws `invalid_argument`.
YONDER_API ConnectionOptions connection_options(const TransportOptions& options);

/// The client's end. It belongs to the thread of its context. Destroying it fails its calls with `cancelled`.
class YONDER_API Requester {
 public:
  /// The port defaults to 5640.
  static Task<Requester> connect(Context& context, std::string address, TransportOptions options = {});

  Requester(Requester&&) noexcept = default;
  Requester& operator=(Requester other) noexcept {
    core_.swap(other.core_);
    return *this;
  }
  ~Requester();

  /// Sends a whole message, in which it sets the tag, and gives the reply. The buffer is in use until then.
  ///
  /// A stop, from any thread, flushes the request: the call fails with `cancelled` once the server has dropped it,
  /// or gives the reply if that came first. A time-out or a malformed reply ends the connection.
  Task<Message> call(Buffer request, std::stop_token stop = {});

  /// Refuses new calls, lets the others finish, and ends the connection.
  Task<> close();
  /// `connected`, then `flushing`, `closing` and `closed`; or `error`.
  [[nodiscard]] State state() const;

 private:
  struct Core;
  explicit Requester(std::shared_ptr<Core> core) noexcept : core_(std::move(core)) {}
  std::shared_ptr<Core> core_;
};

/// The server's end. It belongs to the thread of its context, and answers Tflush by itself, behind the reply to the
/// flushed request.
class YONDER_API Responder {
 public:
  /// A request that is owed a reply.
  struct Call {
    std::uint64_t id = 0;  ///< Unlike a tag, it is never used again.
    Message request;
  };

  /// Takes a connection that was accepted with `connection_options(options)`.
  Responder(Context& context, Connection connection, const TransportOptions& options = {});
  Responder(Responder&&) noexcept = default;
  Responder& operator=(Responder other) noexcept {
    core_.swap(other.core_);
    return *this;
  }
  ~Responder();

  /// The next request, once fewer than `receive_depth` are unanswered. One task may wait for it at a time. It fails
  /// with `closed` at an orderly end; a bad header or a tag in use ends the connection with `protocol`.
  Task<Call> next();
  /// Says that the call changes nothing. A flush of it is then answered at once, and its reply is discarded.
  void allow_dropping(std::uint64_t id);
  /// Sends a whole message, in which it sets the tag. Each call needs one, even after the connection has ended.
  void reply(std::uint64_t id, const Buffer& message);

  /// Ends the connection at once. `next` and `close` then fail with `why`.
  void abort(const Error& why);
  /// Waits until no call is unanswered, for at most `timeout`, and ends the connection. `next` works meanwhile.
  Task<> close();
  /// `connected`, then `flushing`, `closing` and `closed`; or `error`.
  [[nodiscard]] State state() const;

 private:
  struct Core;
  std::shared_ptr<Core> core_;
};

}  // namespace yonder::ninep
