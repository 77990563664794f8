#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "yonder/context.hpp"
#include "yonder/offload/plugin.h"

namespace yonder::offload {

class TargetState;
class WorkerState;

struct WorkerOptions {
  /// Shared objects to load.
  std::span<const std::string> plugin_files{};
  /// Plugins that are part of the program.
  std::span<const yonder_plugin* const> plugins{};
  /// The address that targets are told to give their initiators. By default it is the listener's, or, if that is on
  /// every interface, the one by which the target came.
  std::string_view advertise{};

  /// The mode, the private data and the message limit are the library's.
  ConnectionOptions connection{};
  /// Targets and initiators together. Further ones are rejected.
  std::uint32_t max_connections = 1024;
  /// For each target. Past them, commands fail with `limit_reached`.
  std::uint32_t max_queues = 4096;
  std::uint32_t max_regions = 4096;
  /// For each connection: unanswered requests, and the bytes of them and their answers. Past these, the peer waits.
  std::uint32_t max_requests = 4096;
  std::uint64_t max_held_bytes = std::uint64_t{8} << 20;
  /// A connection that has neither a client's id nor a queue after this time is dropped.
  std::chrono::milliseconds admission_timeout{10'000};
};

/// Serves targets and their initiators whenever its context runs, and belongs to that thread. Destruction drops
/// them all, and closes the plugins.
class YONDER_API Worker {
 public:
  /// Throws if a plugin is missing, lacks a symbol, has another version or does not open, or as `Context::listen`.
  Worker(Context& context, std::string_view address, const WorkerOptions& options = {});
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// As `Listener::address`. Any thread may call it.
  [[nodiscard]] const std::string& address() const noexcept;

 private:
  friend TargetState;
  std::shared_ptr<WorkerState> state_;
};

}  // namespace yonder::offload
