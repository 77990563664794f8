#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <tl/expected.hpp>

#include "yonder/detail/export.hpp"

namespace yonder {

/// Why something failed. The numbers are stable.
enum class Errc : std::uint8_t {
  ok = 0,
  invalid_argument,    ///< A malformed address, option, range or alignment.
  invalid_state,       ///< A call that the object's state does not allow.
  unsupported,         ///< The device or the peer lacks the capability.
  no_device,           ///< No RDMA device is present, or none has a route to the peer.
  name_not_found,      ///< The host name did not resolve.
  refused,             ///< Nothing listens at the address.
  rejected,            ///< The listener turned the request down.
  unreachable,         ///< No route leads to the peer.
  address_in_use,      ///< The port is taken.
  timed_out,           ///< A deadline passed.
  cancelled,           ///< A stop token fired, or the owner went away.
  closed,              ///< The connection ended in an orderly way.
  peer_lost,           ///< The peer died or dropped the connection.
  peer_silent,         ///< The peer stopped answering.
  protocol,            ///< The peer broke the protocol, or speaks another one.
  remote_access,       ///< The target refused a key, range or right.
  local_access,        ///< A local buffer is not registered, or lacks a right.
  message_too_large,   ///< The message exceeds a limit or the receive buffer.
  receiver_not_ready,  ///< A Send found no receive in time.
  flushed,             ///< Another failure ended the connection first.
  queue_full,          ///< A queue has no free entry.
  limit_reached,       ///< A configured or system limit: descriptors, locked memory, pool size.
  out_of_memory,
  device_failure,  ///< The port went down, the device was removed or a queue overran.
  system,          ///< Any other failed system call; see Error::native().
};

YONDER_API const std::error_category& error_category() noexcept;

inline std::error_code make_error_code(Errc code) noexcept { return {static_cast<int>(code), error_category()}; }

}  // namespace yonder

template <>
struct std::is_error_code_enum<yonder::Errc> : std::true_type {};

namespace yonder {

/// How much a failure broke.
enum class Scope : std::uint8_t { operation, connection, device };

/// What is known about a failed operation. Only `not_started` is safe to retry.
enum class Outcome : std::uint8_t { not_started, unknown };

/// A failure, with a message that names the peer, the cause and the usual fix. Copying never throws.
class YONDER_API Error : public std::exception {
 public:
  /// If the message cannot be stored, the code's general description stands in for it.
  Error(Errc code, std::string_view message, Scope scope = Scope::operation, int native = 0) noexcept;

  [[nodiscard]] std::error_code code() const noexcept { return code_; }
  [[nodiscard]] Scope scope() const noexcept { return scope_; }
  [[nodiscard]] Outcome outcome() const noexcept { return outcome_; }
  /// The errno, verbs completion status or iWARP Terminate code behind this error, or 0. For a worker's refusal,
  /// use `offload::status_of`.
  [[nodiscard]] int native() const noexcept { return native_; }
  [[nodiscard]] const char* what() const noexcept override;

  [[nodiscard]] Error with(Scope scope) const noexcept;
  [[nodiscard]] Error with(Outcome outcome) const noexcept;
  /// The same error, with "`context`: " before its message.
  [[nodiscard]] Error prefixed(std::string_view context) const noexcept;

 private:
  std::shared_ptr<const std::string> message_;
  int native_;
  Errc code_;
  Scope scope_;
  Outcome outcome_ = Outcome::not_started;
};

template <class T = void>
using Result = tl::expected<T, Error>;

}  // namespace yonder
