#pragma once

#include <random>
#include <thread>
#include <unordered_map>

#include "manager/acceptor.hpp"
#include "manager/line.hpp"

namespace yonder::detail {

/// One of a manager's threads, with its context and its lines.
class ManagerLoop {
 public:
  /// Returns once the thread runs its context.
  ManagerLoop(ManagerState& owner, std::size_t index);
  ManagerLoop(const ManagerLoop&) = delete;
  ManagerLoop& operator=(const ManagerLoop&) = delete;
  ~ManagerLoop() = default;

  /// Any thread may call these. What is posted before `stop` runs, and what is posted later is destroyed.
  void post(Function<> function);
  void stop() noexcept;
  void join() noexcept;
  /// The loop of the calling thread, or null.
  static ManagerLoop* current() noexcept;

  /// The rest is for the loop's own thread.
  [[nodiscard]] Context& context() noexcept { return *context_; }
  [[nodiscard]] Acceptor& acceptor() { return acceptor_.value(); }
  /// `address` is as for a Line.
  Result<ConnectionId> add(Connection connection, std::string_view address) noexcept;
  [[nodiscard]] std::shared_ptr<Line> find(ConnectionId id) const noexcept;
  void remove(ConnectionId id) noexcept;

  ManagerState& manager;
  std::minstd_rand random;
  /// The id of each current session. Lines keep it up to date.
  std::unordered_map<ConnectionId, ConnectionId> sessions;

 private:
  void run() noexcept;
  void close_lines();

  const std::size_t index_;
  std::optional<Context> context_;
  std::optional<Acceptor> acceptor_;  ///< The first loop's.
  std::unordered_map<ConnectionId, std::shared_ptr<Line>> lines_;
  bool closing_ = false;
  /// Recursive, since a job that cannot be posted runs its callback, which may post.
  std::recursive_mutex gate_;
  bool open_ = true;
  std::thread thread_;
};

}  // namespace yonder::detail
