#pragma once

#include <unordered_set>

#include "offload/session.hpp"
#include "yonder/detail/loop.hpp"
#include "yonder/offload/worker.hpp"

namespace yonder::offload {

/// Whatever happens only marks sessions, and the loop's callback then ends with `settle`. So nothing is destroyed,
/// and no plugin is entered, from inside a plugin.
class WorkerState : public std::enable_shared_from_this<WorkerState> {
 public:
  WorkerState(Context& context, std::string_view listen_address, const WorkerOptions& its_options);
  WorkerState(const WorkerState&) = delete;
  WorkerState& operator=(const WorkerState&) = delete;
  ~WorkerState();

  void accept();
  void mark(Session& session) noexcept { due_.push_back(session); }
  void settle() noexcept;
  void make_progress() noexcept;
  [[nodiscard]] Directory directory_for(const Connection& connection) const;

  const WorkerOptions options;  ///< Its views are not to be used.
  const Domain domain;
  std::string address;
  Lobby lobby;
  std::deque<Plugin> plugins;
  std::unordered_set<std::shared_ptr<Session>> sessions;
  std::unordered_set<std::uint64_t> client_ids;
  std::unordered_map<std::uint64_t, std::shared_ptr<QueueState>> queues;
  std::uint64_t last_queue = 0;
  std::size_t abandoned_sessions = 0;  ///< They have ended, but plugins still have calls of theirs.

 private:
  template <class Source>
  void add_plugin(const Source& source);
  void on_accept(Result<Connection> accepted);
  void wake_later(Plugin& plugin, std::chrono::nanoseconds delay);

  detail::Loop loop_;
  std::string advertised_;
  std::optional<Listener> listener_;
  List<Session> due_;
};

}  // namespace yonder::offload
