#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "yonder/error.hpp"
#include "yonder/rdma/link.hpp"

namespace yonder::rdma {

class EngineState;

/// News of a connection or a device. An object's undelivered events are dropped when it is destroyed.
struct Event {
  EventType type{};
  /// Of the link, listener, queue pair, shared receive queue or soft completion queue; 0 for a device.
  std::uint64_t tag = 0;
  /// From the peer's connect, accept or reject. InfiniBand and RoCE pad it with zeros.
  std::vector<std::byte> private_data{};
  std::optional<Link> request{};  ///< With `connect_request`.
  std::optional<Error> error{};   ///< With `connect_failed`, `disconnected` and `device_error`.
  bool in_completion = false;     ///< Soft device: a send request completes with this error too.
};

/// Drives a set of queues, links and listeners, on any devices, and reports their events. Polling the engine or one
/// of its completion queues does the soft device's work for all of them.
class YONDER_API Engine {
 public:
  explicit Engine(const EngineOptions& options = {});
  Engine(Engine&&) noexcept = default;
  Engine& operator=(Engine&&) noexcept = default;
  ~Engine() = default;

  std::optional<Event> poll();

  /// Sends the posts that have been held back: see `EngineOptions::coalesce`.
  void flush() noexcept;

  /// Changes whenever the soft device has done work. Serving a peer gives no completion, so this tells a loop that
  /// polling still pays.
  [[nodiscard]] std::uint64_t activity() const noexcept;

  /// Sleeps until there may be a new event or completion, or until `wake` or the time-out. Poll everything empty
  /// first. It may return early. Completion queues that have a channel report to that instead.
  void wait(std::optional<std::chrono::nanoseconds> timeout = {});
  /// Ends the current or next wait. Any thread, or a signal handler, may call it.
  void wake() noexcept;

  /// For another event loop: poll everything empty, call `arm`, and if it returns true sleep until the descriptor
  /// is readable. Then call `disarm`.
  [[nodiscard]] int descriptor();
  [[nodiscard]] bool arm() noexcept;
  void disarm() noexcept;

 private:
  friend Internals;
  std::shared_ptr<EngineState> state_;
};

}  // namespace yonder::rdma
