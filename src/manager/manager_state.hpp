#pragma once

#include <atomic>

#include "base/fork.hpp"
#include "base/thread_pool.hpp"
#include "manager/manager_loop.hpp"

namespace yonder::detail {

/// What a manager's threads share. Calls keep it alive, so one that outlives the manager fails safely. Thread-safe.
class ManagerState {
 public:
  explicit ManagerState(const ManagerConfig& given);
  /// Ends every thread. Once, and not on one of them.
  void end() noexcept;
  [[nodiscard]] bool ending() const noexcept { return ending_.load(std::memory_order_relaxed); }
  static Error ended_error() noexcept { return {Errc::cancelled, "the manager was destroyed", Scope::connection}; }

  [[nodiscard]] bool on_own_loop() const noexcept;
  [[nodiscard]] bool on_own_thread() const noexcept { return on_own_loop() || workers.owns_this_thread(); }
  /// Each in turn, for new connections.
  ManagerLoop& next_loop() noexcept;
  ManagerLoop& loop_for(CallKind kind, ConnectionId id) noexcept;
  /// Runs `action` on the acceptor's thread, waits for it, and throws what it throws.
  void with_acceptor(const std::function<void(Acceptor&)>& action);

  /// Whom a callback's time is counted for. On a loop, the context does that.
  [[nodiscard]] std::shared_ptr<Profile> timed_for(const std::shared_ptr<Profile>& profile) const noexcept {
    return config.workers > 0 ? profile : nullptr;
  }
  void call_back(Function<> callback, const std::shared_ptr<Profile>& profile);
  void announce(const std::shared_ptr<Profile>& profile);

  const Origin origin;

 private:
  // What the config's views point to.
  const std::vector<std::byte> private_data_;
  const std::string source_;
  const std::string device_;
  const std::string key_file_;
  [[nodiscard]] ManagerConfig own_copy(const ManagerConfig& given) const;

 public:
  const ManagerConfig config;  ///< Without its domain's options.
  const Domain domain;
  const Meter meter;
  Directory directory;
  ThreadPool workers{"yonder-worker"};

 private:
  std::atomic<bool> ending_ = false;   ///< Relaxed: it only picks an error's words.
  std::atomic<std::size_t> turn_ = 0;  ///< Relaxed: any value will do.
  std::vector<std::unique_ptr<ManagerLoop>> loops_;
};

}  // namespace yonder::detail
