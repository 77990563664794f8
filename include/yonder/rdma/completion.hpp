#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "yonder/rdma/engine.hpp"
#include "yonder/rdma/work.hpp"

namespace yonder::device {
class Channel;
class CompletionQueue;
}  // namespace yonder::device

namespace yonder::rdma {

/// Tells which armed completion queue has got a completion.
class YONDER_API CompletionChannel {
 public:
  CompletionChannel(Engine& engine, const Device& device);
  CompletionChannel(CompletionChannel&&) noexcept = default;
  CompletionChannel& operator=(CompletionChannel&&) noexcept = default;
  ~CompletionChannel() = default;

  /// Readable while a notification waits. On the soft device, sleeping on it relies on the standby thread.
  [[nodiscard]] int descriptor() const noexcept;
  /// The tag of the next queue that fired, or nothing after the time-out. It drives the engine meanwhile.
  std::optional<std::uint64_t> wait(std::optional<std::chrono::nanoseconds> timeout = {});

 private:
  friend Internals;
  std::shared_ptr<EngineState> engine_;
  std::shared_ptr<device::Channel> state_;
};

class YONDER_API CompletionQueue {
 public:
  /// A queue that overruns its depth reports `device_error` and stops its queue pairs.
  CompletionQueue(Engine& engine, const Device& device, std::uint32_t depth,
                  const CompletionChannel* channel = nullptr, std::uint64_t tag = 0);
  CompletionQueue(CompletionQueue&&) noexcept = default;
  CompletionQueue& operator=(CompletionQueue&&) noexcept = default;
  ~CompletionQueue() = default;

  /// Fills the front of `completions` and returns how many.
  std::size_t poll(std::span<Completion> completions) noexcept;
  /// The next completion to be added notifies the channel, once. Poll again after arming.
  void arm() noexcept;
  /// The same, but only for a failure or the receive of a solicited message. It does not narrow an earlier `arm`.
  void arm_solicited() noexcept;
  /// Returns false, and changes nothing, if the device cannot.
  bool grow(std::uint32_t depth) noexcept;

 private:
  friend Internals;
  std::shared_ptr<device::CompletionQueue> state_;
};

}  // namespace yonder::rdma
