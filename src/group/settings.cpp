#include "group/settings.hpp"

#include "base/errors.hpp"
#include "base/preshared_keys.hpp"
#include "meeting/launcher.hpp"

namespace yonder::group {

std::chrono::milliseconds checked_timeout(std::chrono::milliseconds timeout) {
  if (timeout.count() <= 0)
    throw make_error(Errc::invalid_argument, "a group's timeout must be positive, not {} ms", timeout.count());
  return std::min<std::chrono::milliseconds>(timeout, std::chrono::years(10));
}

Settings::Settings(const GroupOptions& given)
    : timeout(checked_timeout(given.timeout)),
      transport(given.transport),
      interface(given.interface.empty() ? meeting::variable("YONDER_INTERFACE") : given.interface),
      connection_(given.connection),
      source_(given.connection.source),
      device_(given.connection.device),
      key_file_(key_file_path(given.connection.key_file)) {
  const std::string_view name = meeting::variable("YONDER_TRANSPORT");
  if (!transport && !name.empty() && !(transport = parse_transport(name)))
    throw make_error(Errc::invalid_argument, "YONDER_TRANSPORT: '{}' is not shm, verbs or iwarp", printable(name));
}

ConnectionOptions Settings::connection() const noexcept {
  const ConnectionOptions defaults;
  ConnectionOptions options = connection_;
  options.mode = Mode::managed;
  options.send_depth = 64;
  options.receive_depth = 32;
  options.receive_size = largest_eager_message;
  options.max_message_size = defaults.max_message_size;
  options.max_held_bytes = defaults.max_held_bytes;
  // A rank accepts only while its context runs, and may be computing.
  options.connect_timeout = timeout;
  options.private_data = {};
  options.source = source_;
  options.device = device_;
  options.key_file = key_file_;
  options.survive_deadlines = false;
  return options;
}

ListenOptions Settings::listening() const noexcept {
  return {.connection = connection(),
          .manual_accept = true,
          .backlog = 2 * meeting::max_ranks,
          .max_handshakes = 2 * meeting::max_ranks,
          .handshake_timeout = timeout};
}

}  // namespace yonder::group
