#pragma once

#include <map>
#include <mutex>

#include "base/clock.hpp"
#include "yonder/manager.hpp"

namespace yonder::detail {

/// What any thread may know of a managed connection. Thread-safe.
class Profile {
 public:
  explicit Profile(ConnectionId id) { info_.id = id; }

  /// `connection` must last until the next `attach` or `detach`.
  void attach(const Connection& connection, ConnectionId session);
  void detach() noexcept;
  void set_status(ConnectionInfo::Status status, const Error& cause) noexcept;
  void count_callback(std::chrono::nanoseconds time) const;
  [[nodiscard]] ConnectionInfo info() const;

  const Meter meter;

 private:
  mutable std::mutex mutex_;
  ConnectionInfo info_;
  const Connection* connection_ = nullptr;
};

/// Runs user code, and counts its time for `profile`'s connection if there is one.
template <class Callback>
void run_counted(const Profile* profile, const Callback& callback) {
  if (profile == nullptr) return callback();
  const Clock::time_point start = Clock::now();
  callback();
  profile->count_callback(Clock::now() - start);
}

/// A manager's live ids. Thread-safe.
class Directory {
 public:
  /// An id's low bits say which loop has the connection.
  static constexpr std::uint32_t most_loops = 256;
  static ConnectionId new_id(std::size_t loop) noexcept;
  static std::size_t loop_of(ConnectionId id) noexcept { return static_cast<std::uint64_t>(id) % most_loops; }
  /// A connection of an id that reconnects has a session of its own. Any other's session is its id.
  static ConnectionId new_session(ConnectionId id) noexcept {
    return ConnectionId{static_cast<std::uint64_t>(new_id(loop_of(id))) | session_bit};
  }
  static bool is_session(ConnectionId id) noexcept { return static_cast<std::uint64_t>(id) / session_bit == 1; }
  static Error session_ended() noexcept;
  static Error stale(ConnectionId id) noexcept;

  void add(ConnectionId id, std::shared_ptr<Profile> profile);
  void remove(ConnectionId id) noexcept;
  [[nodiscard]] bool contains(ConnectionId id) const noexcept;
  /// Throws if the id is stale.
  [[nodiscard]] std::shared_ptr<Profile> find(ConnectionId id) const;
  [[nodiscard]] std::vector<ConnectionId> ids() const;

 private:
  static constexpr std::uint64_t session_bit = std::uint64_t{1} << 62;

  mutable std::mutex mutex_;
  std::map<ConnectionId, std::shared_ptr<Profile>> profiles_;
};

}  // namespace yonder::detail
