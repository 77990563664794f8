#include "manager/directory.hpp"

#include <atomic>

#include "base/errors.hpp"
#include "yonder/detail/counting.hpp"

namespace yonder::detail {

void Profile::attach(const Connection& connection, ConnectionId session) {
  meter.add(connection);
  const auto private_data = connection.private_data();
  const std::lock_guard lock(mutex_);
  info_ = {.id = info_.id,
           .status = ConnectionInfo::Status::connected,
           .transport = connection.transport(),
           .transport_reason = connection.transport_reason(),
           .capabilities = connection.capabilities(),
           .max_message_size = connection.max_message_size(),
           .local_address = connection.local_address(),
           .peer_address = connection.peer_address(),
           .private_data = {private_data.begin(), private_data.end()},
           .session = session,
           .authenticated = connection.authenticated(),
           .encrypted = connection.encrypted()};
  connection_ = &connection;
}

void Profile::detach() noexcept {
  const std::lock_guard lock(mutex_);
  connection_ = nullptr;
}

void Profile::set_status(ConnectionInfo::Status status, const Error& cause) noexcept {
  const std::lock_guard lock(mutex_);
  info_.status = status;
  info_.cause = cause;
}

void Profile::count_callback(std::chrono::nanoseconds time) const {
  const std::lock_guard lock(mutex_);
  if (connection_ != nullptr) detail::count_callback(*connection_, time);
}

ConnectionInfo Profile::info() const {
  const std::lock_guard lock(mutex_);
  return info_;
}

ConnectionId Directory::new_id(std::size_t loop) noexcept {
  // One series for the process, so that one manager's id means nothing to another. Relaxed: it guards nothing.
  static std::atomic<std::uint64_t> last = 0;
  return ConnectionId{(last.fetch_add(1, std::memory_order_relaxed) + 1) * most_loops + loop};
}

Error Directory::session_ended() noexcept {
  return {Errc::closed, "this session's connection has ended; take the new session, and new keys with it",
          Scope::connection};
}

Error Directory::stale(ConnectionId id) noexcept {
  if (is_session(id)) return {Errc::invalid_argument, "this needs a connection's id, not a session"};
  return make_error(Errc::invalid_argument,
                    "the connection id {} is stale: it has been closed or freed, or is not this manager's",
                    static_cast<std::uint64_t>(id));
}

void Directory::add(ConnectionId id, std::shared_ptr<Profile> profile) {
  const std::lock_guard lock(mutex_);
  profiles_.emplace(id, std::move(profile));
}

void Directory::remove(ConnectionId id) noexcept {
  const std::lock_guard lock(mutex_);
  profiles_.erase(id);
}

bool Directory::contains(ConnectionId id) const noexcept {
  const std::lock_guard lock(mutex_);
  return profiles_.contains(id);
}

std::shared_ptr<Profile> Directory::find(ConnectionId id) const {
  const std::lock_guard lock(mutex_);
  const auto found = profiles_.find(id);
  if (found == profiles_.end()) throw stale(id);
  return found->second;
}

std::vector<ConnectionId> Directory::ids() const {
  const std::lock_guard lock(mutex_);
  std::vector<ConnectionId> all;
  all.reserve(profiles_.size());
  for (const auto& entry : profiles_) all.push_back(entry.first);
  return all;
}

}  // namespace yonder::detail
