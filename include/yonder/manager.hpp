#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "yonder/call.hpp"
#include "yonder/connection.hpp"
#include "yonder/domain.hpp"

namespace yonder {

namespace detail {
class ManagerState;
}

struct ConnectionInfo {
  enum class Status : std::uint8_t { connected, reconnecting, ended };

  ConnectionId id{};
  Status status{};
  /// Unless it is connected: why not. `closed` after an orderly end.
  std::optional<Error> cause{};
  Transport transport{};
  std::string transport_reason{};
  Capabilities capabilities{};
  std::uint64_t max_message_size = 0;
  SocketAddress local_address{};
  SocketAddress peer_address{};
  std::vector<std::byte> private_data{};
  ConnectionId session{};  ///< Of the latest connection.
  bool authenticated = false;
  bool encrypted = false;
};

/// What follows when a connection that `connect` made ends, other than by `close`. Its id stays the same.
struct ReconnectOptions {
  bool enabled = false;
  /// Pauses double from the first to the longest, and each is shortened by up to a half at random.
  std::chrono::milliseconds first_pause{50};
  std::chrono::milliseconds longest_pause{5'000};
  /// After this many failures in a row the connection has ended; 0 for no limit.
  std::uint32_t max_attempts = 0;
  /// Calls wait for the new connection if the old one had not started them. Otherwise they fail. One whose outcome
  /// is unknown always fails.
  bool hold_calls = true;
};

/// The manager copies what its views point to.
struct ManagerConfig {
  /// Event loops, 1 to 256. Each connection stays on one.
  std::uint32_t threads = 1;
  /// Threads for callbacks, up to 1024. With none, callbacks run on the event loops and must not block.
  std::uint32_t workers = 0;
  DomainOptions domain{};
  ContextOptions context{};
  ConnectionOptions connection{};
  ReconnectOptions reconnect{};
  /// A connection that has ended gives up its id by itself, once its last message has been received. Otherwise it
  /// keeps it until `close`.
  bool free_when_disconnected = false;
  /// Is given each accepted connection, in place of `accept`. It runs as a callback does.
  std::function<void(ConnectionId)> on_accept{};
  /// Is told when a connection is lost, is back or has ended, other than by `close`. It runs as a callback does.
  std::function<void(const ConnectionInfo&)> on_change{};
};

/// Connections for threaded programs: any thread may call anything, at any time. The manager has a domain of its
/// own, and runs contexts on its own threads.
///
/// Each transfer means what `Connection`'s of that name means, and `receive` with a buffer is its `receive_into`.
/// Calls on one connection start in the order in which they were started here. An id that has been closed or freed,
/// or is another manager's, gives `invalid_argument`.
///
/// A `Call` also takes a session in place of an id. It then runs on that one connection or fails, harming nothing,
/// and is never held for the next. So a key that is used with the session that brought it cannot outlive its peer.
class YONDER_API ConnectionManager {
 public:
  /// Throws `invalid_argument`, naming the option, or what making the domain and threads throws.
  explicit ConnectionManager(const ManagerConfig& config = {});
  ConnectionManager(const ConnectionManager&) = delete;
  ConnectionManager& operator=(const ConnectionManager&) = delete;
  /// Gives connections a second to close, fails the calls that are left, and returns after the last callback. Calls
  /// that start meanwhile fail with `cancelled`. From one of the manager's own callbacks, it does not wait.
  ~ConnectionManager();

  /// The completion has the id. A failure here is not retried.
  Call connect(std::string_view address) const;
  /// Returns the address with its real port. The first form takes the config's connection options.
  std::string listen(std::string_view address) const;
  /// With no `key_file` of their own, these options take the config's.
  std::string listen(std::string_view address, const ListenOptions& options) const;
  /// Frees the port of an address that `listen` returned. Its connections live on.
  void stop_listening(std::string_view address) const;
  /// The next connection from any listener. Cancelling loses nothing.
  Call accept() const;
  /// Closes the connection, or gives up reconnecting. However that ends, the id is then stale.
  Call close(ConnectionId id) const;
  /// For a peer that starts each connection with a message, such as its keys. Waits until the id is connected, and
  /// gives that message and the session, to any number of callers. Call it before the id's first `receive`, which
  /// from then on passes over each connection's first message.
  Call greeting(ConnectionId id) const;

  Call send(ConnectionId id, const Buffer& message) const;
  /// These copy the bytes before they return.
  Call send(ConnectionId id, std::span<const std::byte> message) const;
  Call send(ConnectionId id, std::string_view message) const { return send(id, std::as_bytes(std::span(message))); }
  Call receive(ConnectionId id) const;
  Call receive(ConnectionId id, const Buffer& into) const;
  Call write(ConnectionId id, const Buffer& from, const Remote& to, TransferOptions options = {}) const;
  Call write(ConnectionId id, std::span<const Range> ranges, TransferOptions options = {}) const;
  Call write(ConnectionId id, std::span<const Range> ranges, std::span<const std::byte> notice,
             TransferOptions options = {}) const;
  Call read(ConnectionId id, const Buffer& into, const Remote& from, TransferOptions options = {}) const;
  Call read(ConnectionId id, std::span<const Range> ranges, TransferOptions options = {}) const;
  Call read_pages(ConnectionId id, const Buffer& into, const Remote& from, const Pages& pages,
                  TransferOptions options = {}) const;
  Call write_pages(ConnectionId id, const Buffer& from, const Remote& to, const Pages& pages,
                   TransferOptions options = {}) const;
  Call write_pages(ConnectionId id, const Buffer& from, const Remote& to, const Pages& pages,
                   std::span<const std::byte> notice, TransferOptions options = {}) const;
  Call fetch_add(ConnectionId id, const Remote& word, std::uint64_t addend, TransferOptions options = {}) const;
  Call compare_swap(ConnectionId id, const Remote& word, std::uint64_t expected, std::uint64_t desired,
                    TransferOptions options = {}) const;
  /// The grant ends with the connection, even if that reconnects. `Domain::share` outlasts it.
  Call grant(ConnectionId id, const Buffer& buffer, Access access) const;

  /// With plain numbers: `Remote(address, length, key)` names the peer's side. A local range is resolved before
  /// these return, and the call fails with `local_access` unless its key is live and covers it.
  Call send(ConnectionId id, const LocalRange& message) const;
  Call receive(ConnectionId id, const LocalRange& into) const;
  Call write(ConnectionId id, const LocalRange& from, const Remote& to, TransferOptions options = {}) const;
  Call read(ConnectionId id, const LocalRange& into, const Remote& from, TransferOptions options = {}) const;

  /// For `adopt`, `share` and the pool.
  [[nodiscard]] const Domain& domain() const noexcept;
  [[nodiscard]] Buffer allocate(std::size_t size, std::size_t alignment = 64) const {
    return domain().allocate(size, alignment);
  }

  /// Every id that is not stale, oldest first.
  [[nodiscard]] std::vector<ConnectionId> connections() const;
  /// Both throw for a stale id. Statistics run on through reconnects.
  [[nodiscard]] ConnectionInfo info(ConnectionId id) const;
  [[nodiscard]] Statistics statistics(ConnectionId id) const;
  /// Of every connection that this manager has had.
  [[nodiscard]] Statistics statistics() const;

 private:
  std::shared_ptr<detail::ManagerState> state_;
};

}  // namespace yonder
